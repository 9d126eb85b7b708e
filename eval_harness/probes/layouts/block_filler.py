"""The filler that a block moves through."""

import itertools
import random

from ..fillers import Filler, Piece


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
