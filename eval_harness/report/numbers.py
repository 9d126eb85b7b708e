"""Spelling scores so that rounding never makes a difference or a sum look wrong."""

from collections.abc import Sequence

USUAL_DIGITS, MOST_DIGITS = 2, 4


def spelt(value: float, sign: str = "", digits: int = USUAL_DIGITS) -> str:
    """A value that would round to zero gets another digit if that shows it, and otherwise has no sign."""
    if round(value, digits) == 0:
        return f"{value:{sign}.{digits + 1}f}" if round(value, digits + 1) else f"{0:.{digits}f}"
    return f"{value:{sign}.{digits}f}"


def with_bounds(value: float, low: float, high: float, sign: str = "", digits: int = USUAL_DIGITS) -> str:
    return f"{spelt(value, sign, digits)} ({spelt(low, sign, digits)} to {spelt(high, sign, digits)})"


def digits_that_add_up(parts: Sequence[float], total: float) -> int:
    """Give the fewest digits at which the rounded parts add up to the rounded total."""
    for digits in range(USUAL_DIGITS, MOST_DIGITS):
        shown = [float(spelt(value, digits=digits)) for value in (*parts, -total)]
        if not abs(round(sum(shown), digits + 1)) > 0:  # A missing value needs no more digits either.
            return digits
    return MOST_DIGITS


def spell_change(before: float, after: float, change: Sequence[float], sign: str = "") -> tuple[str, str, str]:
    """Spell two values and the change between them, which comes with its bounds, in digits that make them agree."""
    value, low, high = change
    digits = digits_that_add_up([before, value], after)
    return spelt(before, sign, digits), spelt(after, sign, digits), with_bounds(value, low, high, "+", digits)
