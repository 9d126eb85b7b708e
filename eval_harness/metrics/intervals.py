"""95% intervals of a difference between independent rates, or between seeds. Paired items are in `comparison`."""

import math

from scipy.special import stdtrit

Rate = tuple[float, float, float]  # with the ends of its own interval


def newcombe(a: Rate, b: Rate) -> tuple[float, float]:
    """Give the interval of a minus b."""
    (a_rate, a_low, a_high), (b_rate, b_low, b_high) = a, b
    below, above = math.hypot(a_rate - a_low, b_high - b_rate), math.hypot(a_high - a_rate, b_rate - b_low)
    return a_rate - b_rate - below, a_rate - b_rate + above


def spanning_seeds(change: float, interval: tuple[float, float], error: float, seeds: int) -> tuple[float, float]:
    """Widen an interval over examples to span Student's over the seeds, whose standard error is given."""
    half_width = stdtrit(seeds - 1, 0.975) * error if seeds > 1 else 0
    return min(interval[0], change - half_width), max(interval[1], change + half_width)
