"""95% intervals of a difference between independent rates, and those in which the seed is the unit.

A trained model is one draw, however many examples it is tested on. Paired items are in `comparison`.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

Rate = tuple[float, float, float]  # with the ends of its own interval
SEEDS = 3  # the fewest from which a variant is ranked, or called better or worse
FALSE_ALARMS = 0.05


def newcombe(a: Rate, b: Rate) -> tuple[float, float]:
    """Give the interval of a minus b."""
    (a_rate, a_low, a_high), (b_rate, b_low, b_high) = a, b
    below, above = math.hypot(a_rate - a_low, b_high - b_rate), math.hypot(a_high - a_rate, b_rate - b_low)
    return a_rate - b_rate - below, a_rate - b_rate + above


def spanning_seeds(change: float, interval: tuple[float, float], error: float, seeds: int) -> tuple[float, float]:
    """Widen an interval over examples to span Student's over the seeds, whose standard error is given."""
    half_width = stdtrit(seeds - 1, 0.975) * error if seeds > 1 else 0
    return min(interval[0], change - half_width), max(interval[1], change + half_width)


def mean_interval(scores: ArrayLike, *, comparisons: int = 1) -> tuple[float, float]:
    """Give Student's interval of the mean of the seeds' scores, such that so many hold together in 95% of studies."""
    values = np.asarray(scores, float)
    half_width = _half_width(values.var(ddof=1) / len(values), len(values) - 1, comparisons)
    return values.mean() - half_width, values.mean() + half_width


def difference_interval(
    baseline: ArrayLike, variant: ArrayLike, *, comparisons: int = 1, others: Sequence[ArrayLike] = ()
) -> tuple[float, float]:
    """Give the interval of the variant's mean minus the baseline's, such that so many hold together in 95% of studies.

    It is the wider of Welch's, and of Student's with the variance pooled over these two and the `others`. Scores often
    fall near 0 or near 1, so a few seeds may agree by luck, which only the pooled variance allows for. A side with one
    score is taken as fixed.
    """
    sides = [np.asarray(side, float) for side in (baseline, variant)]
    change, varying = sides[1].mean() - sides[0].mean(), [side for side in sides if len(side) > 1]
    if not varying:
        return change, change
    parts = [side.var(ddof=1) / len(side) for side in varying]
    spread = sum(part**2 / (len(side) - 1) for part, side in zip(parts, varying, strict=True))
    welch = _half_width(sum(parts), sum(parts) ** 2 / spread, comparisons) if spread else 0.0

    groups = [*varying, *(np.asarray(other, float) for other in others)]
    freedom = sum(len(group) - 1 for group in groups)
    pooled = sum(((group - group.mean()) ** 2).sum() for group in groups) / freedom
    student = _half_width(pooled * sum(1 / len(side) for side in varying), freedom, comparisons)
    return change - max(welch, student), change + max(welch, student)


def _half_width(variance: float, freedom: float, comparisons: int) -> float:
    """Give half of Student's interval, with Bonferroni's allowance for the number of comparisons."""
    return float(stdtrit(freedom, 1 - FALSE_ALARMS / 2 / comparisons)) * math.sqrt(variance)
