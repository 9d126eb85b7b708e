"""The filler around a block, which stays the same wherever the block lies."""

import itertools
import random
from collections.abc import Sequence

from ..fillers import SPARE_UNITS, Filler, Piece, WholeUnits, at_least
from ..packing import total_length


class BlockFiller:
    """`total` tokens, in stretches of a fact's length, so that every cut falls between two stretches.

    The same stretches open the row, and end it, wherever the block lies. One of an odd length on each side of the block
    makes up the count.
    """

    def __init__(self, filler: Filler, rng: random.Random, total: int, length: int) -> None:
        self._total, self._length = total, length
        odd_lengths, count = range(2 * length), total // length
        stretches = filler.stretches(rng, [*odd_lengths, *odd_lengths, *[length] * count])
        self._odd = stretches[: len(odd_lengths)]
        self._joints = stretches[len(odd_lengths) : 2 * len(odd_lengths)]
        self._even = stretches[2 * len(odd_lengths) :]

    def around_block(self, before: int, joint: int) -> tuple[list[Piece], list[Piece]]:
        """The `before` tokens up to the block, and the rest, whose first stretch has `joint` tokens.

        No stretch occurs twice, provided that `before` or the rest after its joint is a whole number of them.
        """
        odd = min(before, self._length + before % self._length)
        opening = self._even[: (before - odd) // self._length]
        count, left_over = divmod(self._total - before - joint, self._length)
        ending = self._even[len(self._even) - count :]
        return _joined([*opening, self._odd[odd]]), _joined([self._joints[joint], *ending, self._odd[left_over]])


def _joined(stretches: list[list[Piece]]) -> list[Piece]:
    return list(itertools.chain.from_iterable(stretches))


class UnitsAroundBlock:
    """One run of whole units, which the block interrupts. Each slot has a tail of its own, which ends at its cut.

        start of the run .. joint [f1 f2 f3] joint .. end of the run | tail of slot 1 |q1
                                                                     | tail of slot 2 ... |q2

    The tails start at one place, and so the rows of all slots are alike up to there. Only the joints, whose units are
    picked for their length, change with the distance. Each part draws on spare units of its own, so that none is
    repeated unless the material runs out.
    """

    def __init__(self, filler: WholeUnits, rng: random.Random, total: int, size: int, length: int) -> None:
        """The row has at most `total` tokens of filler, and a block of `size` facts of `length` tokens."""
        self._filler, units = filler, filler.units(rng)

        def spares(count: int) -> list[Piece]:
            return [*at_least(units, count), *itertools.islice(units, SPARE_UNITS)]

        self._run = at_least(units, total)
        following = spares(filler.shortest_stretch + size * length)
        self._tails = [filler.exactly(following, filler.shortest_stretch + slot * length) for slot in range(size)]
        longest = max(len(unit.ids) for unit in [*self._run, *following])  # which a joint may have to stand in for
        self._for_joints = spares(longest), spares(longest)
        self._for_decoys = spares(size * length), spares(size * length)

    def before_block(self, count: int) -> list[Piece]:
        return self._filler.exactly([*_within(self._run, count), *self._for_joints[0]], count)

    def up_to_cut(self, slot: int, count: int) -> list[Piece]:
        """Give the `count` tokens between the block and the slot's cut. They end with as much of its tail as fits."""
        tail, spares = self._tails[slot], self._for_joints[1]
        if count < len(tail[-1].ids):
            return self._filler.exactly(spares, count)
        if count >= total_length(tail) + self._filler.shortest_stretch:
            earlier, kept = self._run, tail
        else:
            earlier, kept = [*self._run, *tail[:-1]], tail[-1:]
        count -= total_length(kept)
        backwards = self._filler.exactly([*_within(earlier[::-1], count), *spares], count)
        return [*reversed(backwards), *kept]

    def in_place_of_decoys(self, before: int, after: int) -> tuple[list[Piece], list[Piece]]:
        """Give so many tokens for each side of a source that stands alone."""
        return self._filler.exactly(self._for_decoys[0], before), self._filler.exactly(self._for_decoys[1], after)

    def after_answer(self, count: int) -> list[Piece]:
        """Give the rest of the row, which a causal model never sees."""
        return self._filler.padding(count)


def _within(units: Sequence[Piece], count: int) -> list[Piece]:
    """Give the first of them, up to where they would pass `count` tokens."""
    ends = itertools.accumulate(len(unit.ids) for unit in units)
    return [unit for unit, end in zip(units, ends, strict=True) if end <= count]
