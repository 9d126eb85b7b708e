"""Intervals in which the seed is the unit. A trained model is one draw, however many examples it is tested on."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

SEEDS = 3  # the fewest from which a variant is ranked, or called better or worse
FALSE_ALARMS = 0.05


def mean_interval(scores: ArrayLike) -> tuple[float, float]:
    """Give Student's 95% interval of the mean of the seeds' scores."""
    values = np.asarray(scores, float)
    half_width = _half_width(values.var(ddof=1) / len(values), len(values) - 1, comparisons=1)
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
    """With Bonferroni's allowance for the number of comparisons."""
    return float(stdtrit(freedom, 1 - FALSE_ALARMS / 2 / comparisons)) * math.sqrt(variance)
