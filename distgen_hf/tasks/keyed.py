"""A control for the copy tasks, in which the latest source is often the wrong one.

[ 4 7 2 2 ] _ [ 9 1 5 0 ] _ ? 4 7 2 2        key 4, at distance 8, with one decoy in the gap
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model.options import require
from .copying import FullCopy
from .randomness import Ints, RowRandom
from .task import register_task

DECOYS = 3


@register_task("keyed_copy")
class KeyedCopy(FullCopy):
    """Repeat the source whose key follows the cue, among three decoys.

    0 to 3 decoys lie in the gap, with equal odds and as far as they fit. The others lie before the source.
    """

    key_length = 1

    def __init__(self, **options: Any) -> None:
        symbols = self.parse_options(options).symbols
        require(symbols > DECOYS, "symbols", symbols, f"at least {DECOYS + 1} for keyed_copy")
        super().__init__(**options)

    def sources(self, rng: RowRandom, count: int) -> Ints:
        return rng.integers(self.options.symbols, count, 1 + self.options.copy_length)

    def solve(self, source: Sequence[int]) -> list[int]:
        return list(source[1:])

    def origins(self, source: Sequence[int]) -> list[int]:
        return list(range(1, len(source)))

    @property
    def lead_length(self) -> int:
        """One more than the decoys need, so that they are spaced as in a gap, and spacing does not mark the source."""
        return (DECOYS + 1) * (self.source_length + 2)

    def decoys(self, rng: RowRandom, sources: Ints, distances: Ints) -> tuple[Ints, Ints]:
        count, size, symbols = distances.shape[1], self.source_length + 2, self.options.symbols
        decoys = rng.integers(symbols, count, DECOYS, self.source_length)
        steps = rng.integers(symbols - 1 - np.arange(DECOYS), count, DECOYS)
        for later in reversed(range(1, DECOYS)):  # a Lehmer code, which decodes to different numbers
            steps[..., later:] += steps[..., later:] >= steps[..., later - 1, None]
        decoys[..., 0] = (sources[..., :1] + 1 + steps) % symbols

        before = DECOYS - np.minimum(rng.integers(DECOYS + 1, count), distances // size)[..., None]
        rank = np.arange(DECOYS)
        in_gap = rank >= before
        shares = np.sort(rng.uniform(count, DECOYS) + in_gap) - in_gap  # of the free room, rising on either side
        free = np.where(in_gap, distances[..., None] - (DECOYS - before) * size, self.lead_length - before * size)
        packed = np.where(in_gap, (1 + rank - before) * size, rank * size - self.lead_length)
        return decoys, packed + (shares * (free + 1)).astype(np.int64)
