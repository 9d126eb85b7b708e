"""The variants of a study in one table, best first."""

from collections.abc import Sequence

import pandas as pd

from .content import Grid, number, without_constant
from .series import SEEDS, Series

_NOTE = (
    "In band is the mean of all seeds. Outside, worst and reach count only the seeds that learned their band: the mean "
    "outside it, the lowest score of any seed at any distance, and the span that all of them hold. The time is that "
    f"of these runs, on a machine that may have been busy. A variant with fewer than {SEEDS} seeds is exploratory."
)
_HELD_OUT = " Held out is the mean outside the band and the distances that the study says it was tuned on."


def leaderboard(series: Sequence[Series]) -> list[Grid]:
    """Only where there are seeds to sum up, and variants to compare."""
    done = [each for each in series if len(each.scores) and not each.retested]
    if len(done) < 2 or all(len(each.runs) == 1 for each in done):
        return []
    settings = list(dict.fromkeys(each.setting for each in done))

    def rank(each: Series) -> tuple[int, float]:
        return settings.index(each.setting), -_learned(each)["out_of_band"].fillna(0).mean() if each.learned else 1

    marked = any(each.tuned_on for each in done)
    rows = [_row(each, marked) for each in sorted(done, key=rank)]
    note = _NOTE + _HELD_OUT if marked else _NOTE
    return [Grid("Leaderboard", without_constant(rows, ["task", "context", "band"]), note)]


def _learned(series: Series) -> pd.DataFrame:
    return series.runs[series.runs["run"].isin(series.learned)]


def _row(series: Series, marked: bool) -> dict[str, str]:
    done, learned = series.finished, _learned(series)
    worst = reach = ""
    if len(learned):
        lowest = learned.loc[learned["worst"].idxmin()]
        low, high = learned["reach_low"].max(), learned["reach_high"].min()
        worst = f"{lowest['worst']:.2f} at {lowest['worst_distance']:.0f}"
        reach = f"{low:.0f}-{high:.0f}" if low <= high else "none"
    return {
        "variant": series.flagged_label,
        "task": series.task_label,
        "context": str(series.context_length),
        "band": series.band,
        "seeds that learned": series.learned_count,
        "in band": number(done["in_band"].mean()),
        "outside": number(learned["out_of_band"].mean()),
        **({"held out": number(learned["held_out"].mean() if series.tuned_on else None, 3)} if marked else {}),
        "worst": worst,
        "reach": reach,
        "ms a step": number(done["ms_per_step"].mean(), 0),
    }
