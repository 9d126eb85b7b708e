"""Each variant's seeds: the table of their scores, and the paper's choice of the best (its figures 2 and 6)."""

from collections.abc import Sequence

import pandas as pd

from ..analysis.intervals import SEEDS
from .content import Grid, number, without_constant
from .curves import Plot, band_shade
from .plot import Line, Panel, Stroke, range_line
from .series import Series

# The paper's measure and ours, as the results' column and in words.
MEASURES = {"token_accuracy": "token accuracy", "first_token": "first token"}
ALL_SEEDS = "A line is the mean of all seeds, and a bar is their range."
_OTHER_SEED = Stroke("the other seeds", {"linewidth": 0.7, "alpha": 0.55, "marker": ""})
_NOTE = (
    "Means over all seeds, whether they learned their band or not. Each pair is in the band / outside it. Summed is "
    "token accuracy over the distances 1 to 120, for each seed; the paper shows the best of five, which is picked on "
    f"the test rows and so flatters. A variant with fewer than {SEEDS} seeds is exploratory."
)


def mean_line(label: str, series: Series, column: str, stroke: Stroke | None = None) -> Line:
    return range_line(label, series.scores.groupby("distance")[column], stroke)


def best_run(series: Series) -> str | None:
    summed = series.finished.set_index("run")["summed_accuracy"].dropna()
    return str(summed.idxmax()) if len(summed) else None


def _best_panel(title: str, members: Sequence[Series]) -> Panel:
    lines = [
        Line(
            series.label,
            run.set_index("distance")["token_accuracy"],
            stroke=Stroke() if name == best_run(series) else _OTHER_SEED,
        )
        for series in members
        for name, run in series.scores.groupby("run")
    ]
    return Panel(title, lines, shades=[band_shade(members[0])])


BEST_PLOT = Plot(
    "best",
    "The best seed by summed accuracy, as the paper chooses it, and the others in thin lines.",
    "distance (tokens)",
    "token accuracy",
    _best_panel,
)


def seed_grids(series: Sequence[Series]) -> list[Grid]:
    rows = [_row(each) for each in series if len(each.scores) and not each.retested]
    if len(rows) < 2:
        return []
    return [Grid("The paper's measure, and beside it", without_constant(rows, ["task", "band"]), _NOTE)]


def _row(series: Series) -> dict[str, str]:
    runs: pd.DataFrame = series.finished

    def in_and_outside(prefix: str) -> str:
        return " / ".join(number(runs[prefix + where].mean()) for where in ("in_band", "out_of_band"))

    return {
        "variant": series.flagged_label,
        "task": series.task,
        "band": series.band,
        "seeds that learned": series.learned_count,
        "token accuracy": in_and_outside(""),
        "induction baseline": in_and_outside("induction_accuracy_"),
        "first token": in_and_outside("first_token_"),
        "exact match": in_and_outside("exact_match_"),
        "summed": ", ".join(number(total, 1) for total in runs["summed_accuracy"].dropna()),
        "best of them": number(runs["summed_accuracy"].max(), 1),
    }
