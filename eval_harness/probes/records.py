"""Rows from a user's records: each keeps its own source and question, among the text of the others.

    opening, worked examples .. others' sentences .. its sentence [source] .. others' sentences .. | question answer

The source travels in its sentence. The part of that sentence that follows the source counts toward the distance.
"""

import itertools
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..corpus.record import Record
from ..corpus.sample import Sample
from ..errors import UsageError
from ..text.rows import Branch, Context
from ..text.tokens import Tokens
from .arrangement import Arrangement
from .options import ProbeOptions
from .packing import Sentence, pack
from .record_text import Pieces, RecordWriter

ROWS_VERSION = 2  # in 1, filler was cut anywhere to make up the count
_TOO_LONG = "need more than half of the context"


@dataclass(frozen=True)
class Selection:
    """The same records for every model and context length."""

    examples: list[Record]
    pool: list[Record]  # what filler and worked examples come from
    facts: dict[str, Any]  # how many records there are, and why some were left out


class RecordArrangement(Arrangement):
    @property
    def look_alikes(self) -> int:
        """The other records' answers before a query, in the median row."""
        return statistics.median_high(context.visible(branch) - 1 for context, branch in self._sourced())

    @property
    def exposed(self) -> list[int]:
        """None, since real text does not show which of its words are answers."""
        return []


def fitting_records(sample: Sample, readers: Sequence[Tokens], options: ProbeOptions, length: int) -> Selection:
    """The first records of the sample that leave half of the context free, in every model's tokens."""
    pool, chosen = sample.records, list[Record]()
    writers = [RecordWriter(tokens, pool, options) for tokens in readers]
    total, usable = sample.statuses.total(), sample.statuses["ok"] + sample.statuses["repeated"]
    unfit = Counter({"have no source": total - usable})
    for record in pool:
        if len(chosen) == options.examples:
            break
        if why := _why_unfit(record, writers, length):
            unfit[why] += 1
        else:
            chosen.append(record)
    left_out = dict(+unfit)
    if not chosen:
        reasons = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
        fix = (
            "Raise --context-length, or lower --shots"
            if unfit[_TOO_LONG]
            else "Give more varied records, with their sources"
        )
        raise UsageError(f"none of the {total:,} records can be probed at context length {length}: {reasons}. {fix}.")
    facts = {"records": total, "left_out": left_out, "examples": len(chosen), "rows_version": ROWS_VERSION}
    return Selection(chosen, pool, facts | {"reading": str(chosen[0].reading)})


def _why_unfit(record: Record, writers: Sequence[RecordWriter], length: int) -> str | None:
    if record.has_parts:
        return "need several answers at once"
    found = [pieces for writer in writers if (pieces := writer.pieces(record))]
    if len(found) < len(writers):
        return "share their answer or question with too many other records"
    if not all(pieces.source and pieces.answer for pieces in found):
        return "have a source that the tokenizer drops"
    return _TOO_LONG if any(pieces.length > length // 2 for pieces in found) else None


class RecordLayout:
    """A selection of records, in one model's tokens, at one context length."""

    name, filler_name = "data", "the other records"

    def __init__(self, selection: Selection, tokens: Tokens, options: ProbeOptions, context_length: int) -> None:
        self.tokens, self.options, self.context_length = tokens, options, context_length
        self._writer, self._facts = RecordWriter(tokens, selection.pool, options), selection.facts
        self.shots = self._writer.shots
        examples = [(record, pieces) for record in selection.examples if (pieces := self._writer.pieces(record))]
        # A back end checks the first context, so that one has the longest branches.
        self._examples = sorted(examples, key=lambda example: -len(example[1].query + example[1].answer))
        self.largest = context_length - max(pieces.length for _, pieces in examples)
        self.spacing = min(max(len(pieces.tail) for _, pieces in examples), context_length // 16) or 1

    def roomy_largest(self) -> int:
        return self.largest

    def contexts_per_example(self, distances: Sequence[int]) -> int:
        if self.options.anchor == "query":
            return len(distances) + 1
        return 2 + sum(distance < max(len(pieces.tail) for _, pieces in self._examples) for distance in distances)

    def arrange(self, distances: Sequence[int]) -> Arrangement:
        contexts: list[Context] = []
        for record, pieces in self._examples:
            for sentences, branches in self._rows(record, pieces, distances):
                context = Context(len(contexts), [], branches, [], [], shares_start=True)
                for ids, value, (start, end) in sentences:
                    if value is not None:
                        context.candidates.append(value)
                        context.spans.append((len(context.ids) + start, len(context.ids) + end))
                    context.ids.extend(ids)
                context.ids.extend([self._writer.padding] * (self.context_length - context.row_length))
                contexts.append(context)
        return RecordArrangement(contexts, decoys=0, paired=True)

    def _rows(
        self, record: Record, pieces: Pieces, distances: Sequence[int]
    ) -> Iterator[tuple[list[Sentence], list[Branch]]]:
        """The control, and then ever farther sources, so that each context starts like the one before it for as long
        as it can. Padding may follow the last query."""
        room, padding = self.context_length - pieces.length, self._writer.padding  # for filler and the tail
        own = len(pieces.lead + pieces.source)
        before, after = self._writer.filler(record, room + own)
        opening, anchored = Sentence(pieces.opening), self.options.anchor == "source"

        def branch(cut: int, span: tuple[int, int] | None) -> Branch:
            distance = None if span is None else cut - span[1]
            return Branch(record.number, distance, span, cut, pieces.query, pieces.answer, pieces.other_answers)

        # The control has filler in place of the source and its sentence.
        count = own + (distances[-1] if anchored else room)
        yield [opening, *pack(before, count, padding)], [branch(len(pieces.opening) + count, None)]

        whole = [distance for distance in distances if anchored and distance >= len(pieces.tail)]
        for group in filter(None, [*([distance] for distance in distances if distance not in whole), whole]):
            count = 0 if anchored else room - group[0]
            end = len(pieces.opening) + count + own
            tail = pieces.tail if group[0] >= len(pieces.tail) else self._writer.cut_short(pieces.tail, group[0])
            source = Sentence(pieces.lead + pieces.source + tail, pieces.answer, (len(pieces.lead), own))
            sentences, unused = [opening, *pack(before, count, padding), source], after
            for start, stop in itertools.pairwise([len(tail), *group]):  # so that no query interrupts a sentence
                packed = pack(unused if len(tail) == len(pieces.tail) else [], stop - start, padding)
                sentences += packed
                taken = set(map(id, packed))
                unused = sorted(unused, key=lambda sentence: id(sentence) in taken)
            yield sentences, [branch(end + distance, (end - len(pieces.source), end)) for distance in group]

    def facts(self, distances: Sequence[int]) -> dict[str, Any]:
        """`cut_sentences` counts the rows whose distance is too short for the rest of the source's sentence."""
        cut = sum(distance < len(pieces.tail) for _, pieces in self._examples for distance in distances)
        return self._facts | {"cut_sentences": cut}
