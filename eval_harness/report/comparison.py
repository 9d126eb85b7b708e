"""What the report of a comparison says and shows, and why its gate did not pass."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..analysis.comparison import TOO_FEW_SEEDS, axis_column, overall
from ..analysis.gate import MOST_EXAMPLES, OpenPoint, curve_name, nearer_edge, open_points, unchecked
from ..analysis.intervals import SEEDS
from ..analysis.pairing import Paired, Scored
from ..storage.manifests import FailedPoint
from .content import Content, Grid
from .names import ShortNames
from .numbers import spell_change, spelt
from .plot import SHARE, Guide, Line, Panel, plot
from .style import Picture

TABLE = "compare.csv"
_OVER_SEEDS = "This is over all tested distances and all seeds, learned or not, and each interval covers the seeds too"
_NEEDS_A_PROBE = "these two searches do not rule out a drop between their ends. Gate them with a probe"
_OUTCOMES = {
    "pass": "pass",
    "regressed": "regressed. Recall is detectably worse, by more than is allowed",
    "inconclusive": "inconclusive. These scores neither rule out a larger loss than is allowed, nor show one",
}
_NOTES = [
    "The difference is B's exact match minus A's on the same items. Gained are those that only B gets right, and lost "
    "those that only A does.",
    "Far minus near is the mean over the farther half of the tested points minus that over the nearer half. A gain "
    "that is the same everywhere changes the level, and leaves far minus near as it was. A smaller gap is called "
    "flatter only where the level is better, since a model that loses its near end has a smaller gap too.",
    "Intervals are 95% intervals for paired scores, and allow for items that share an example or a context. The "
    "verdict is of the whole curve. Among many distances, one in twenty excludes zero by chance.",
]


def comparison_verdicts(table: pd.DataFrame) -> list[tuple[str, str]]:
    rows = [] if table.empty else overall(table).to_dict("records")
    return [finding for row in rows for finding in describe_changes(_title(row), row)]


def describe_changes(title: str, row: dict[Any, Any]) -> list[tuple[str, str]]:
    """The level, and far minus near, of one whole curve."""
    found = [(title, _describe_level(row))]
    if row["slope_verdict"]:
        before, after, change = _spell_slopes(row)
        gaps = f"{after} against {before}, a change of {change}"
        found.append((f"{title}, far minus near", f"{row['slope_verdict']}: {gaps}"))
    return found


def comparison_content(table: pd.DataFrame, notes: list[str]) -> Content:
    axis = axis_column(table)
    whole = [
        {"B against A": _title(row)} | _cells(row) | {"change in far minus near": _slope_change(row)}
        for row in overall(table).to_dict("records")
    ]
    grids = [
        Grid(title, [{axis: str(row[axis])} | _cells(row) for row in rows.to_dict("records")], "", long=True)
        for title, rows in _curves(table)
    ]
    return Content(comparison_verdicts(table), whole, _NOTES + notes, grids, caveats=notes)


def comparison_figures(
    table: pd.DataFrame, *, with_scores: bool = False, label: str = "B minus A", long_names: Sequence[str] = ()
) -> list[Picture]:
    """The `long_names` of models are spelt out once, above the panels."""
    if table.empty:
        return []
    axis, differences, scores = axis_column(table), [], []
    names = ShortNames(long_names)
    for whole_title, rows in _curves(table):
        title = names.in_label(whole_title)
        curve = rows.set_index(rows[axis].astype(int))
        line = Line(label, curve["difference"], (curve["ci_low"], curve["ci_high"]))
        differences.append(Panel(title, [line], [Guide("", 0)]))
        scores.append(Panel(title, [Line("A", curve["a_score"]), Line("B", curve["b_score"])]))
    xlabel, heading = f"{axis} (tokens)", " ".join(names.legend)
    png = plot(differences, xlabel, "difference in exact match", share_x=False, heading=heading)
    pictures = [Picture("compare", png, "The first that a title names minus the second, with its 95% interval.")]
    if with_scores:
        png = plot(scores, xlabel, "exact match", limits=SHARE, share_x=False, heading=heading)
        pictures.append(Picture("scores", png, "The two curves, on the items that both have."))
    return pictures


def _curves(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    points = table.dropna(subset=axis_column(table))
    return list(points.groupby(points.apply(_title, axis=1), sort=False))


def _title(row: Any) -> str:
    context = "" if pd.isna(row["context_length"]) else f", context {row['context_length']}"
    context += f", {row['condition']}" if "condition" in row else ""
    return f"{row['b']} against {row['a']}, {row['probe'] if 'probe' in row else row['task']}{context}"


def _describe_level(row: dict[Any, Any]) -> str:
    before, after, change = spell_difference(row)
    counts = f"of {row['n']:,} items it gained {row['gained']:,} and lost {row['lost']:,}"
    words = f"{row['verdict']}: {after} against {before}, a difference of {change}; {counts}"
    if row["verdict"] == TOO_FEW_SEEDS:
        return f"{words}. Another seed may differ as much, so a verdict takes {SEEDS} on each trained side"
    return words if pd.isna(row.get("seeds")) else f"{words}. {_OVER_SEEDS}"


def _cells(row: dict[Any, Any]) -> dict[str, str]:
    scores = dict(zip(("A", "B", "difference"), spell_difference(row), strict=True))
    return scores | {key: f"{row[key]:,}" for key in ("n", "gained", "lost")}


def _slope_change(row: dict[Any, Any]) -> str:
    return _spell_slopes(row)[-1] if row["slope_verdict"] else ""


def _spell_slopes(row: dict[Any, Any]) -> tuple[str, str, str]:
    return spell_change(row["a_slope"], row["b_slope"], [row["slope_change"], row["slope_low"], row["slope_high"]], "+")


def spell_difference(row: dict[Any, Any]) -> tuple[str, str, str]:
    """Give A's score, B's score, and their difference with its interval, in as many digits as make them agree."""
    return spell_change(row["a_score"], row["b_score"], [row["difference"], row["ci_low"], row["ci_high"]])


def gate_failures(curves: Sequence[Scored], pairs: Sequence[Paired], max_drop: float) -> list[str]:
    """A sentence for each of A's `curves` on which a drop of `max_drop` is not ruled out."""
    failures = []
    for curve, points in unchecked(curves, pairs):
        axis = curve.items.columns[0]
        what = "this curve" if points is None else f"the {axis} {', '.join(map(str, points))}"
        failures.append(f"{curve_name(curve.labels)}: B was not tested on {what}. Test it as A was")
    for pair in pairs:
        if moved := nearer_edge(pair):
            has_regressed = moved.outcome == "regressed"
            what = f"its recall breaks sooner, at {moved.distance}" if has_regressed else _NEEDS_A_PROBE
            failures.append(f"{moved.curve}: {what}")
        if found := open_points(pair, max_drop, len(pairs)):
            failures.append(f"{pair.b}, {curve_name(pair.labels)}: {_describe(found, max_drop)}")
    return failures


def gate_verdicts(failures: Sequence[str], max_drop: float) -> list[tuple[str, str]]:
    label = f"--max-drop {max_drop:g}"
    if not failures:
        return [(label, "passed. A larger drop is ruled out at every tested point of every curve of the baseline")]
    return [(f"{label} failed", failure) for failure in failures]


def describe_low_points(failed: Sequence[FailedPoint], fail_under: float, axis: str) -> list[tuple[str, str]]:
    label, by_curve = f"--fail-under {fail_under:g}", defaultdict(list)
    for point in (point for point in failed if point.rule == "fail_under" and point.distance is not None):
        by_curve[point.curve].append(f"{point.measured:.2f} at {axis} {point.distance}")
    if not by_curve:
        return [(label, f"every {axis} that was scored reaches it")]
    return [(f"{label} failed", f"{curve}: the score is {', '.join(scores)}") for curve, scores in by_curve.items()]


def gate_headline(outcome: str | None) -> list[tuple[str, str]]:
    return [("Gate", _OUTCOMES[outcome])] if outcome else []


def _describe(found: list[OpenPoint], max_drop: float) -> str:
    """Tell the points that have regressed from those that are only not settled."""
    axis, parts = found[0].pair.items.columns[0], []
    if falls := [f"by {spelt(each.drop)} at {axis} {each.point}" for each in found if each.has_regressed]:
        parts.append(f"it fell {', and '.join(falls)}")
    if unsettled := [each for each in found if not each.has_regressed]:
        parts.append(_describe_unsettled(unsettled, max_drop))
    return "; ".join(parts)


def _describe_unsettled(found: list[OpenPoint], max_drop: float) -> str:
    worst, axis = max(found, key=lambda each: each.bound), found[0].pair.items.columns[0]
    words = f"at {axis} {', '.join(str(each.point) for each in found)}, a larger drop is not ruled out"
    where = f"at {worst.point}" if len(found) > 1 else "there"
    words += f" (the difference {where} is {spelt(-worst.drop, '+')}, and may be as low as {spelt(-worst.bound, '+')})"
    needed = [each.examples for each in found if each.examples]
    if len(needed) == len(found):
        return f"{words}. If the scores hold, about {max(needed):,} examples on both sides would settle it"
    if all(each.drop < max_drop for each in found):
        return f"{words}. If the scores hold, it would take more than {MOST_EXAMPLES:,} examples to settle it"
    return f"{words}. A drop of that size cannot pass, and more examples would tell whether it is real"
