"""The block layout for a user's records. Decoys are sentences that answer other records, and the filler has none.

    opening, worked examples .. filler .. [decoy, the source's sentence, decoy, decoy] .. filler .. | question answer

Records take turns in the slots, and each keeps its slot and its decoys at every distance. A distance that has no room
for all of some record's block leaves out the decoys that do not fit, and is exposed.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ...metrics.ladder import Condition
from ...records.record import Record
from ...text.tokens import Tokens
from ..packing import Sentence, pack, total_length
from ..record_text import Pieces
from ..selection import Selection
from .arrangement import Arrangement
from .edits import up_to_last_query
from .record_layout import Draft, RecordLayout, branch_of

if TYPE_CHECKING:
    from ..options import ProbeOptions

MOST_DECOYS = 3
MOST_CONTROLS = 32  # each takes a prefill of its own, and so many give a floor
TOKENS_PER_DECOY = 128  # of the context, so that a short one gets fewer


class Decoys(NamedTuple):
    before: list[Sentence]
    after: list[Sentence]


class RecordBlock(RecordLayout):
    _is_short = False  # no filler precedes the block

    def __init__(self, selection: Selection, tokens: Tokens, options: "ProbeOptions", context_length: int) -> None:
        super().__init__(selection, tokens, options, context_length)
        find = self._writer.look_alikes if selection.wants_look_alikes else self._writer.decoys
        self._decoys: dict[int, Decoys] = {}  # by the record's number
        for turn, record in enumerate(selection.examples):
            decoys = [] if options.isolated else choose_decoys(find, record, context_length)
            slot = turn % (len(decoys) + 1)
            self._decoys[record.number] = Decoys(decoys[:slot], decoys[slot:])
        self._with_control = {record.number for record in selection.examples[:MOST_CONTROLS]}
        nearest, farthest = 0, self.largest
        for record, pieces in self._examples:
            before, after = self._decoys[record.number]
            nearest = max(nearest, len(pieces.tail) + total_length(after))
            farthest = min(farthest, context_length - pieces.length - total_length(before))
        self.unexposed = self.grid_span = range(nearest, farthest + 1)

    def count_contexts(self, distances: Sequence[int]) -> int:
        return len(self._examples) * (len(distances) + 1)

    def arrange_under(self, condition: Condition, distances: Sequence[int]) -> Arrangement:
        changed = copy.copy(self)
        if condition.is_alone:
            changed._decoys = {number: Decoys([], []) for number in self._decoys}
        if not condition.is_short:
            return changed.arrange(distances)
        changed._is_short = True
        arrangement = changed.arrange(distances)
        return replace(arrangement, contexts=list(map(up_to_last_query, arrangement.contexts)))

    def _exposed(self, distances: Sequence[int]) -> list[int]:
        return [distance for distance in distances if distance not in self.grid_span]

    def _drafts(self, record: Record, pieces: Pieces, distances: Sequence[int]) -> Iterator[Draft]:
        room, padding = self.context_length - pieces.length, self._writer.padding  # for filler, decoys and the tail
        own = len(pieces.lead + pieces.source)
        filler_before, filler_after = self._writer.filler_without_decoys(record, room + own)
        opening, decoys = Sentence(pieces.opening), self._decoys[record.number]

        if record.number in self._with_control:  # which has the decoys, and filler in place of the source's sentence
            all_decoys = decoys.before + decoys.after
            length = own + (total_length(decoys.before) + distances[0] if self._is_short else room)
            filler = pack(filler_before, length - total_length(all_decoys), padding)
            yield [opening, *filler, *all_decoys], [branch_of(record, pieces, len(pieces.opening) + length, None)]
        for distance in distances:
            source = self._source(pieces, distance)
            earlier = _leading(decoys.before, room - distance)
            later = _leading(decoys.after, distance - len(pieces.tail))
            count = (
                room - distance - total_length(earlier) if self.options.anchor == "query" and not self._is_short else 0
            )
            up_to_source = [opening, *pack(filler_before, count, padding), *earlier]
            gap = distance - (len(source.ids) - own) - total_length(later)
            rest = pack(filler_after if distance >= len(pieces.tail) else [], gap, padding)
            end = total_length(up_to_source) + own
            branch = branch_of(record, pieces, end + distance, (end - len(pieces.source), end))
            yield [*up_to_source, source, *later, *rest], [branch]


def choose_decoys(find: Callable[[Record, int], list[Sentence]], record: Record, context_length: int) -> list[Sentence]:
    """They take at most a quarter of the row."""
    count = min(MOST_DECOYS, max(context_length // TOKENS_PER_DECOY, 1))
    return _leading(find(record, count), context_length // 4)


def _leading(sentences: list[Sentence], most: int) -> list[Sentence]:
    """The first of them, as far as they come to at most so many tokens."""
    while sentences and total_length(sentences) > most:
        sentences = sentences[:-1]
    return sentences
