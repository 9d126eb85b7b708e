"""Why a gate did not pass, in words."""

from collections.abc import Sequence

from ..metrics.gate import MOST_EXAMPLES, OpenPoint, open_points, unchecked
from ..metrics.pairing import Paired, Scored


def gate_failures(curves: Sequence[Scored], pairs: Sequence[Paired], max_drop: float) -> list[str]:
    """A sentence for each of A's `curves` on which a drop of `max_drop` is not ruled out."""
    failures = []
    for curve, points in unchecked(curves, pairs):
        axis = curve.items.columns[0]
        what = "this curve" if points is None else f"the {axis} {', '.join(map(str, points))}"
        failures.append(f"{_title(curve.labels)}: B was not tested on {what}. Test it as A was")
    for pair in pairs:
        if found := open_points(pair, max_drop):
            failures.append(f"{pair.b}, {_title(pair.labels)}: {_describe(found, max_drop)}")
    return failures


def gate_verdicts(failures: Sequence[str], max_drop: float) -> list[tuple[str, str]]:
    label = f"--max-drop {max_drop:g}"
    if not failures:
        return [(label, "passed. A larger drop is ruled out at every tested point of every curve of A")]
    return [(f"{label} failed", failure) for failure in failures]


def _title(labels: dict[str, object]) -> str:
    name, context, *condition = labels.values()
    return str(name) if context is None else ", ".join(map(str, [name, f"context {context}", *condition]))


def _describe(found: list[OpenPoint], max_drop: float) -> str:
    worst, axis = max(found, key=lambda each: each.bound), found[0].pair.items.columns[0]
    others = f" and {len(found) - 1} more" if len(found) > 1 else ""
    words = f"at {axis} {worst.point}{others}, a larger drop is not ruled out"
    words += f" (the difference there is {0 - worst.drop:+.2f}, and may be as low as {-worst.bound:+.2f})"
    needed = [each.examples for each in found if each.examples]
    if len(needed) == len(found):
        return f"{words}. If the scores hold, about {max(needed):,} examples on both sides would settle it"
    if all(each.drop < max_drop for each in found):
        return f"{words}. If the scores hold, it would take more than {MOST_EXAMPLES:,} examples to settle it"
    return f"{words}. If the scores hold, no number of examples would pass, since the drop reaches {max_drop:g}"
