"""A record among whole stretches of the others' text, so their answers lie wherever that text has them.

opening, worked examples .. others' sentences .. its sentence [source] .. others' sentences .. | question answer
"""

import itertools
from collections.abc import Iterator, Sequence

from ...records.record import Record
from ..packing import Sentence, pack
from ..record_text import Pieces
from .record_layout import Draft, RecordLayout, branch_of


class ScatteredRecords(RecordLayout):
    def count_contexts(self, distances: Sequence[int]) -> int:
        if self.options.anchor == "query":
            return len(self._examples) * (len(distances) + 1)
        longest_tail = max(len(pieces.tail) for _, pieces in self._examples)
        return len(self._examples) * (2 + sum(distance < longest_tail for distance in distances))

    def _exposed(self, distances: Sequence[int]) -> list[int]:
        """None is, since the others' answers have no places that could set the source apart."""
        return []

    def _drafts(self, record: Record, pieces: Pieces, distances: Sequence[int]) -> Iterator[Draft]:
        room, padding = self.context_length - pieces.length, self._writer.padding  # for filler and the tail
        own = len(pieces.lead + pieces.source)
        before, after = self._writer.filler(record, room + own)
        opening, anchored = Sentence(pieces.opening), self.options.anchor == "source"

        # The control has filler in place of the source and its sentence.
        count = own + (distances[-1] if anchored else room)
        yield [opening, *pack(before, count, padding)], [branch_of(record, pieces, len(pieces.opening) + count, None)]

        whole = [distance for distance in distances if anchored and distance >= len(pieces.tail)]
        for group in filter(None, [*([distance] for distance in distances if distance not in whole), whole]):
            count = 0 if anchored else room - group[0]
            end = len(pieces.opening) + count + own
            source = self._source(pieces, group[0])
            tail = len(source.ids) - own
            sentences, unused = [opening, *pack(before, count, padding), source], after
            for start, stop in itertools.pairwise([tail, *group]):  # so that no query interrupts a sentence
                packed = pack(unused if tail == len(pieces.tail) else [], stop - start, padding)
                sentences += packed
                taken = set(map(id, packed))
                unused = sorted(unused, key=lambda sentence: id(sentence) in taken)
            span = end - len(pieces.source), end
            yield sentences, [branch_of(record, pieces, end + distance, span) for distance in group]
