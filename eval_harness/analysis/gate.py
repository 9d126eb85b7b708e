"""Whether B is no worse than A by more than a margin. The gate passes only what it has ruled out.

Each distance of each curve gets a one-sided 95% bound on its drop, and all must lie within the margin. So a true drop
of the margin or more, even at one distance, passes at most one time in twenty, however many distances there are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from scipy.special import betaincinv

from ..errors import UsageError
from .comparison import paired_design_effect
from .pairing import Paired, Scored

FALSE_PASSES = 0.05
MOST_EXAMPLES = 100_000


class OpenPoint(NamedTuple):
    """A point of a curve at which a drop of the margin is not ruled out."""

    pair: Paired
    point: int
    drop: float  # as measured
    bound: float
    examples: int | None  # that would rule it out, if the scores stay as they are and any number would


def check_max_drop(max_drop: float | None) -> None:
    if max_drop is not None and not 0 <= max_drop < 1:
        raise UsageError(f"--max-drop {max_drop:g}: must be at least 0 and below 1, such as 0.05.")


def open_points(pair: Paired, max_drop: float) -> list[OpenPoint]:
    found = []
    for point, items in pair.items.groupby(pair.items.columns[0]):
        lost, gained, size = _changes(items)
        if (bound := drop_bound(lost, gained, size)) > max_drop:
            examples = _examples_needed(lost, gained, size / len(items), len(items), max_drop)
            found.append(OpenPoint(pair, int(str(point)), lost - gained, bound, examples))
    return found


def unchecked(curves: Sequence[Scored], pairs: Sequence[Paired]) -> list[tuple[Scored, list[int] | None]]:
    """A's curves that B lacks, each with the points that it lacks, or with None if it lacks the whole curve."""
    found: list[tuple[Scored, list[int] | None]] = []
    for curve in curves:
        own = [pair for pair in pairs if pair.labels == curve.labels and pair.a == curve.name]
        points = set(curve.items.iloc[:, 0])
        if not own:
            found.append((curve, None))
        elif lacking := {point for pair in own for point in points - set(pair.items.iloc[:, 0])}:
            found.append((curve, sorted(lacking)))
    return found


def drop_bound(lost: float, gained: float, size: float) -> float:
    """From the shares of items that B lost and gained, of `size` independent ones.

    Clopper and Pearson's bounds on the two shares are joined as in Zou and Donner's method. A normal approximation
    would pass too much where few items change.
    """
    most_lost = 1.0 if lost == 1 else betaincinv(lost * size + 1, (1 - lost) * size, 1 - FALSE_PASSES)
    least_gained = 0.0 if gained == 0 else betaincinv(gained * size, (1 - gained) * size + 1, FALSE_PASSES)
    up, down = most_lost - lost, gained - least_gained
    correlation = math.sqrt(lost * gained / ((1 - lost) * (1 - gained))) if lost and gained else 0.0
    return min(lost - gained + math.sqrt(up**2 + down**2 + 2 * correlation * up * down), 1.0)


def _changes(items: pd.DataFrame) -> tuple[float, float, float]:
    """The arguments of `drop_bound`."""
    change = items["exact_match_b"].to_numpy(float) - items["exact_match_a"].to_numpy(float)
    return float((change < 0).mean()), float((change > 0).mean()), len(items) / paired_design_effect(items, assume=True)


def _examples_needed(lost: float, gained: float, worth: float, examples: int, max_drop: float) -> int | None:
    """`worth` is that of an example, in independent items. The answer is in steps of 16 or of a tenth."""
    while examples <= MOST_EXAMPLES:
        examples = 16 * math.ceil(max(1.1 * examples, examples + 1) / 16)
        if drop_bound(lost, gained, worth * examples) <= max_drop:
            return examples
    return None
