"""Rows from a user's records: each keeps its own source and question, among the text of the others.

The source travels in its sentence. The part of that sentence that follows the source counts toward the distance.
"""

import statistics
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ...records.groups import groups_of
from ...records.record import Record
from ...text.rows import Branch, Context, Span
from ...text.tokens import Tokens
from ..code_text import writer_for
from ..packing import Sentence
from ..record_text import Pieces
from ..selection import Selection
from .arrangement import Arrangement, sourced_rows
from .layout import RowBuilder

if TYPE_CHECKING:
    from ..options import ProbeOptions

Draft = tuple[list[Sentence], list[Branch]]  # of a context


class RecordLayout(RowBuilder):
    """A record's rows are the same however many others there are."""

    probe_name, filler_name = "data", "the other records"
    default_examples = 32

    def __init__(self, selection: Selection, tokens: Tokens, options: "ProbeOptions", context_length: int) -> None:
        self.tokens, self.options, self.context_length = tokens, options, context_length
        self._writer, self._facts = writer_for(tokens, selection.pool, options), selection.facts
        self._selection = selection
        self.shots = self._writer.shots
        examples = [(record, pieces) for record in selection.examples if (pieces := self._writer.pieces(record))]
        # A back end checks the first context, so that one has the longest branches.
        self._examples = sorted(examples, key=lambda example: -len(example[1].query + example[1].answer))
        self.largest = context_length - max(pieces.length for _, pieces in examples)
        self.grid_span = range(self.largest + 1)
        self.spacing = min(max(len(pieces.tail) for _, pieces in examples), context_length // 16) or 1

    def arrange(self, distances: Sequence[int]) -> Arrangement:
        contexts: list[Context] = []
        for record, pieces in self._examples:
            for sentences, branches in self._drafts(record, pieces, distances):
                context = Context(len(contexts), [], [], [], [], shares_start=True)
                for ids, value, (start, end) in sentences:
                    if value is not None:
                        context.candidates.append(value)
                        context.spans.append((len(context.ids) + start, len(context.ids) + end))
                    context.ids.extend(ids)
                context.branches.extend(map(context.with_slot, branches))
                context.ids.extend([self._writer.padding] * (self.context_length - context.row_length))
                contexts.append(context)
        other_answers = statistics.median_high(each.visible(branch) - 1 for each, branch in sourced_rows(contexts))
        return Arrangement(contexts, 0, other_answers, self._exposed(distances))

    def facts(self, distances: Sequence[int]) -> dict[str, Any]:
        """`cut_sentences` counts the rows whose distance is too short for the rest of the source's sentence."""
        cut = sum(distance < len(pieces.tail) for _, pieces in self._examples for distance in distances)
        of_code = {"prompt": "code"} if self._writer.asks_for_names else {}
        return self._facts | {"cut_sentences": cut} | of_code

    def example_numbers(self) -> list[int]:
        return [record.number for record in self._selection.examples]

    def about_examples(self) -> dict[int, dict[str, Any]]:
        """Groups are told apart in the whole sample, and numbered in the order of the examples."""
        pool, numbers = self._selection.pool, dict[str, int]()
        groups = {record.number: group for record, group in zip(pool, groups_of(pool), strict=True)}
        return {
            record.number: {"group": numbers.setdefault(groups[record.number], len(numbers))}
            | {"record_sha256": record.fingerprint()}
            for record in self._selection.examples
        }

    def _drafts(self, record: Record, pieces: Pieces, distances: Sequence[int]) -> Iterator[Draft]:
        """The control, and then ever farther sources, so that each context starts like the one before it for as long
        as it can. Padding may follow the last query."""
        raise NotImplementedError

    def _exposed(self, distances: Sequence[int]) -> list[int]:
        raise NotImplementedError

    def _source(self, pieces: Pieces, distance: int) -> Sentence:
        """In its sentence, as far as the distance has room for that."""
        tail = pieces.tail if distance >= len(pieces.tail) else self._writer.cut_short(pieces.tail, distance)
        span = len(pieces.lead), len(pieces.lead + pieces.source)
        return Sentence(pieces.lead + pieces.source + tail, pieces.answer, span)


def branch_of(record: Record, pieces: Pieces, cut: int, span: Span | None) -> Branch:
    distance = None if span is None else cut - span[1]
    return Branch(
        record.number,
        distance,
        span,
        cut,
        pieces.query,
        pieces.answer,
        pieces.other_answers,
        is_name=bool(record.language),
        is_free_text=not record.language,
    )
