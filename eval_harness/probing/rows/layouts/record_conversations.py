"""Rows from records that are conversations. Each keeps its system prompt, its source's turn and its question.

    opening .. filler .. [decoy, the source's turn, decoy, decoy] .. filler .. | question answer

Decoys are turns that answer other records, and the filler is other records' remaining turns. Records take turns in the
slots, and each keeps its slot and its decoys at every distance. Only distances at which all of that fits are offered.
"""

import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ....analysis.ladder import LONG, Condition
from ....records.record import Record
from ....text.rows import Context
from ....text.tokens import Tokens
from ..packing import total_length
from ..record_turns import OwnTurns, TurnWriter
from ..selection import Selection
from ..turns import Draft, Turn, contexts_of, require_whole
from .block import LEAST_STEP
from .layout import Arrangement, sourced_rows
from .records import MOST_CONTROLS, RowsOfRecords, choose_decoys

if TYPE_CHECKING:
    from ..options import ProbeOptions


class Example(NamedTuple):
    record: Record
    own: OwnTurns
    before: list[Turn]  # its decoys on each side
    after: list[Turn]
    shortest: int  # the tokens of the shortest turn of filler


class RecordConversations(RowsOfRecords):
    def __init__(self, selection: Selection, tokens: Tokens, options: "ProbeOptions", context_length: int) -> None:
        super().__init__(selection, tokens, options, context_length)
        self._writer = TurnWriter(tokens, selection.pool, options)
        self.shots, self.spacing = self._writer.shots, LEAST_STEP
        self._examples = [self._example(turn, record) for turn, record in enumerate(selection.examples)]
        self.nearest = max(each.own.tail + total_length(each.after) + each.shortest for each in self._examples)
        self.largest = min(map(self._farthest, self._examples))
        self.unexposed = self.grid_span = range(self.nearest, self.largest + 1)

    def facts(self, distances: Sequence[int]) -> dict[str, Any]:
        return self._selection.facts

    def count_contexts(self, distances: Sequence[int]) -> int:
        return len(self._examples) * (len(distances) + 1)

    def arrange(self, distances: Sequence[int]) -> Arrangement:
        return self.arrange_under(LONG, distances)

    def arrange_under(self, condition: Condition, distances: Sequence[int]) -> Arrangement:
        contexts: list[Context] = []
        for turn, example in enumerate(self._examples):
            contexts += self._contexts(example, distances, condition, with_control=turn < MOST_CONTROLS)
        # A back end checks the first context, so that one has the longest branches.
        contexts.sort(key=lambda context: -len(context.branches[0].query + context.branches[0].answer))
        contexts = [replace(context, number=number) for number, context in enumerate(contexts)]
        decoys = statistics.median_high(context.visible(branch) - 1 for context, branch in sourced_rows(contexts))
        return Arrangement(contexts, 0, decoys, [])

    def arrange_rows(self, rows: Collection[tuple[int, int]]) -> list[Context]:
        contexts: list[Context] = []
        for example in self._examples:
            if distances := sorted(distance for number, distance in rows if number == example.record.number):
                contexts += self._contexts(example, distances, LONG, with_control=False)
        return contexts

    def _example(self, turn: int, record: Record) -> Example:
        own = self._writer.own_turns(record)
        assert own

        def find(record: Record, count: int) -> list[Turn]:
            return self._writer.decoy_turns(record, own.template, count)

        decoys = [] if self.options.isolated else choose_decoys(find, record, self.context_length)
        slot = turn % (len(decoys) + 1)
        shortest = self._writer.generated_turns(record, own.template).shortest
        return Example(record, own, decoys[:slot], decoys[slot:], shortest)

    def _farthest(self, example: Example) -> int:
        own = example.own
        return self.context_length - own.length + own.tail - total_length(example.before) - example.shortest

    def _contexts(
        self, example: Example, distances: Sequence[int], condition: Condition, *, with_control: bool
    ) -> Iterator[Context]:
        record, own, earlier, later, shortest = example
        before, after = self._writer.streams(record, own.template)
        # Filler takes the place of the decoys of a source that is alone, and of the source of a control.
        blank = total_length(earlier) if condition.is_alone else 0
        earlier, later = ([], []) if condition.is_alone else (earlier, later)
        for distance in distances:
            spare = self._farthest(example) - distance
            lead = blank + shortest + (0 if self.options.anchor == "source" or condition.is_short else spare)
            start, rest = [own.opening, *before(lead), *earlier], after(distance - own.tail - total_length(later))
            source = len(start) + len(own.turns) - 1, own.turns[-1].facts[0]
            drafts = [Draft(record.number, [*start, *own.turns, *later, *rest], own.asked, source, len(earlier) + 1)]
            if with_control and distance == distances[0]:
                turns = [own.opening, *before(lead + total_length(own.turns)), *earlier, *later, *rest]
                drafts.insert(0, Draft(record.number, turns, own.asked))
            length = self.context_length - (spare if condition.is_short else 0)
            contexts = contexts_of(own.template, drafts, length, has_real_filler=True)
            if distance == distances[-1]:
                require_whole(contexts[-1:])
            yield from contexts
