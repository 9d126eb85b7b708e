"""What the distances of a set of records come to."""

from collections import Counter
from itertools import pairwise

import numpy as np

BAND_PERCENT = 90
MIN_RECORDS = 20  # with fewer, a report names no band and no gaps
GAP_PARTS = 32  # a gap is reported if it is at least the context length over this


def band_of(counts: Counter[int]) -> tuple[int, int]:
    """The narrowest span of distances that holds 90% of the records; the nearest, if there are several."""
    distances = np.array(sorted(counts))
    up_to = np.cumsum([counts[distance] for distance in distances])
    needed = -(-up_to[-1] * BAND_PERCENT // 100)
    ends = np.searchsorted(up_to, np.r_[0, up_to[:-1]] + needed)
    ends = ends[ends < len(distances)]
    best = int(np.argmin(distances[ends] - distances[: len(ends)]))
    return int(distances[best]), int(distances[ends[best]])


def share_outside(counts: Counter[int], band: tuple[int, int]) -> float:
    return sum(count for distance, count in counts.items() if not band[0] <= distance <= band[1]) / counts.total()


def never_seen(counts: Counter[int], context_length: int) -> list[tuple[int, int]]:
    edges = [-1, *sorted(distance for distance in counts if distance < context_length), context_length]
    return [
        (low + 1, high - 1) for low, high in pairwise(edges) if high - low - 1 >= max(context_length // GAP_PARTS, 1)
    ]


def distances_to_probe(band: tuple[int, int], gaps: list[tuple[int, int]], largest: int) -> list[int]:
    """The band's middle and end to compare with, then points in each gap, an eighth of the largest distance apart."""
    chosen = {min(distance, largest) for distance in (sum(band) // 2, band[1])}
    for low, high in ((low, min(high, largest)) for low, high in gaps if low <= largest):
        count = max(round(8 * (high - low) / max(largest, 1)), 1)
        chosen |= (
            {low + (high - low) * step // count for step in range(1, count + 1)} if count > 1 else {(low + high) // 2}
        )
    return sorted(chosen)
