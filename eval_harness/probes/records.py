"""Rows from a user's records: each keeps its own source and question, among the text of the others.

    opening, worked examples .. others' sentences .. its sentence [source] .. others' sentences .. | question answer

The source travels in its sentence. The part of that sentence that follows the source counts toward the distance.
"""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..corpus.record import Record
from ..corpus.sample import Sample
from ..corpus.spans import find_loosely, sentences
from ..errors import UsageError
from ..text.counting import TokenCounter
from ..text.rows import Branch, Context
from ..text.tokens import Ids, Tokens
from .arrangement import Arrangement
from .options import ProbeOptions
from .probe import seeded

INTRO, SHOTS = "Answer each question from the text before it.\n\nText:", 2
QUESTION, CUE, NEXT = "\nQuestion:", "Answer:", "\n\nText:"


@dataclass(frozen=True)
class Selection:
    """The same records for every model and context length."""

    examples: list[Record]
    pool: list[Record]  # what filler and worked examples come from
    facts: dict[str, Any]  # how many records there are, and why some were left out


@dataclass(frozen=True)
class _Pieces:
    opening: Ids
    lead: Ids  # its sentence, before the source
    source: Ids
    tail: Ids
    query: Ids
    answer: Ids

    @property
    def length(self) -> int:
        """Of a row at distance 0 with no filler."""
        return sum(map(len, (self.opening, self.lead, self.source, self.query, self.answer)))


class _Writer:
    """Records in one model's tokens."""

    def __init__(self, tokens: Tokens, pool: Sequence[Record], options: ProbeOptions) -> None:
        self.tokens, self._pool, self._seed = tokens, pool, options.seed
        self.shots = SHOTS if options.shots is None else options.shots
        self._counter = TokenCounter(tokens.tokenizer, tokens.name)
        self._user_text = functools.cache(tokens.user_text)
        self._shortest = sorted(pool[:256], key=lambda record: len(_worked_example(record)))
        self._questions = Counter(map(_question, pool))

    def pieces(self, record: Record) -> _Pieces | None:
        """None if too few of the other records are free of its answer and its question."""
        if self._questions[_question(record)] == len(self._pool):
            return None
        usable = (each for each in self._shortest if _is_unrelated(each, record))
        texts = (_worked_example(each) for each in usable)
        shots = list(itertools.islice((text for text in texts if not _gives_away(text, record)), self.shots))
        if len(shots) < self.shots or not next(self._sentences(record, "any"), None):
            return None
        tokens = self.tokens
        cue = tokens.piece(tokens.turn + CUE if tokens.chat else f"\n{CUE}")
        query = tokens.piece(QUESTION) + self._user_text(f" {record.question}") + cue
        opening = tokens.opening(INTRO) + [token for text in shots for token in self._user_text(text)]
        return _Pieces(opening, *self._counter.cut(*_passage(record)), query, self._user_text(f" {record.answer}"))

    def filler(self, record: Record, purpose: str, count: int) -> Ids:
        """At least `count` tokens of whole sentences. Where the other records have fewer, they repeat."""
        ids: Ids = []
        for sentence in itertools.cycle(self._sentences(record, purpose)):
            if len(ids) >= count:
                break
            ids += self._user_text(f" {sentence}")
        return ids

    def _sentences(self, record: Record, purpose: str) -> Iterator[str]:
        first, used = seeded(self._seed, purpose, record.number).randrange(len(self._pool)), set()
        for other in itertools.chain(self._pool[first:], self._pool[:first]):
            if _is_unrelated(other, record) and other.context not in used:
                used.add(other.context)
                texts = _harmless_sentences(other.context, record)
                yield from (text for text in texts if self._user_text(f" {text}"))


def _passage(record: Record) -> tuple[str, tuple[int, int]]:
    """The sentences that the source lies in, and its place in them."""
    assert record.source
    start, end = record.source
    touched = [span for span in sentences(record.context) if span[0] < end and span[1] > start]
    text = record.context[touched[0][0] : touched[-1][1]]
    first = touched[0][0] + len(text) - len(text.lstrip())
    return text.strip(), (start - first, end - first)


def _worked_example(record: Record) -> str:
    return f" {_passage(record)[0]}{QUESTION} {record.question}\n{CUE} {record.answer}{NEXT}"


def _is_unrelated(other: Record, record: Record) -> bool:
    """Another record's text for the same question would hold a rival answer that is just as right."""
    return other.context != record.context and _question(other) != _question(record)


def _question(record: Record) -> str:
    return _plain(record.question).rstrip("?. ")


def _harmless_sentences(context: str, record: Record) -> Iterator[str]:
    """Without those that hold any part of an answer, which may lie across two of them."""
    assert record.source
    secrets = {*record.answers, record.context[slice(*record.source)]}
    taken = [span for secret in secrets for span in find_loosely(context, secret)]
    for start, end in sentences(context):
        text = context[start:end].strip()
        if not (any(first < end and start < last for first, last in taken) or _gives_away(text, record)):
            yield text


def _gives_away(text: str, record: Record) -> bool:
    """Whether it holds an answer, even inside a word, or the source, or is a sentence of the record's own passage."""
    assert record.source
    source, plain = record.context[slice(*record.source)], _plain(text.replace(QUESTION, "\n").replace(CUE, ""))
    return any(_plain(each) in plain for each in (*record.answers, source)) or plain in _plain(source)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def fitting_records(sample: Sample, readers: Sequence[Tokens], options: ProbeOptions, length: int) -> Selection:
    """The first records of the sample that leave half of the context free, in every model's tokens."""
    pool, chosen, too_long, lonely = sample.records, list[Record](), 0, 0
    writers = [_Writer(tokens, pool, options) for tokens in readers]
    for record in pool:
        if len(chosen) == options.examples:
            break
        found = [pieces for writer in writers if (pieces := writer.pieces(record))]
        if len(found) < len(writers):
            lonely += 1
        elif not all(pieces.answer and pieces.length <= length // 2 for pieces in found):
            too_long += 1
        else:
            chosen.append(record)
    total, usable = sample.statuses.total(), sample.statuses["ok"] + sample.statuses["repeated"]
    left_out = {"have no source": total - usable, "need more than half of the context": too_long}
    left_out["share their answer or question with too many other records"] = lonely
    left_out = {why: count for why, count in left_out.items() if count}
    if not chosen:
        reasons = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
        fix = "Raise --context-length, or lower --shots" if too_long else "Give more varied records, with their sources"
        raise UsageError(f"none of the {total:,} records can be probed at context length {length}: {reasons}. {fix}.")
    return Selection(chosen, pool, {"records": total, "left_out": left_out, "examples": len(chosen)})


class RecordLayout:
    """A selection of records, in one model's tokens, at one context length."""

    name, filler_name = "data", "the other records"

    def __init__(self, selection: Selection, tokens: Tokens, options: ProbeOptions, context_length: int) -> None:
        self.tokens, self.options, self.context_length = tokens, options, context_length
        self._writer, self._facts = _Writer(tokens, selection.pool, options), selection.facts
        self.shots = self._writer.shots
        examples = [(record, pieces) for record in selection.examples if (pieces := self._writer.pieces(record))]
        # A back end checks the first context, so that one has the longest branches.
        self._examples = sorted(examples, key=lambda example: -len(example[1].query + example[1].answer))
        self.largest = context_length - max(pieces.length for _, pieces in examples)
        self.spacing = min(max(len(pieces.tail) for _, pieces in examples), context_length // 16) or 1

    def roomy_largest(self) -> int:
        return self.largest

    def contexts_per_example(self, distances: Sequence[int]) -> int:
        return 2 if self.options.anchor == "source" else len(distances) + 1

    def arrange(self, distances: Sequence[int]) -> Arrangement:
        contexts: list[Context] = []
        for record, pieces in self._examples:
            room = self.context_length - pieces.length  # for filler and the tail
            before = self._writer.filler(record, "before", room + len(pieces.lead + pieces.source))
            after = self._writer.filler(record, "after", room + len(pieces.lead + pieces.source))
            anchored = self.options.anchor == "source"
            for group in [distances] if anchored else [[distance] for distance in distances]:
                gap = room if anchored else group[0]
                head = pieces.opening + before[len(before) - (room - gap) :] + pieces.lead
                span = len(head), len(head) + len(pieces.source)
                branches = [Branch(record.number, d, span, span[1] + d, pieces.query, pieces.answer) for d in group]
                ids = head + pieces.source + (pieces.tail + after)[:gap]
                contexts.append(Context(len(contexts), ids, branches, [pieces.answer], [span]))
            # The control is the last row again, with filler in place of the source and its sentence.
            ids = (pieces.opening + after)[: len(ids)]
            control = Branch(record.number, None, None, branches[-1].cut, pieces.query, pieces.answer)
            contexts.append(Context(len(contexts), ids, [control], [], []))
        return Arrangement(contexts, decoys=0, paired=True)

    def facts(self, distances: Sequence[int]) -> dict[str, Any]:
        """`cut_sentences` counts the rows whose distance is too short for the rest of the source's sentence."""
        cut = sum(distance < len(pieces.tail) for _, pieces in self._examples for distance in distances)
        return self._facts | {"cut_sentences": cut}
