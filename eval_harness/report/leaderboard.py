"""The table that ranks the variants of a study."""

from collections.abc import Callable, Sequence
from itertools import groupby

from ..analysis.intervals import SEEDS
from .content import Grid, counted, number, without_constant
from .numbers import with_bounds
from .ranking import Entry, Ranking, rankings
from .series import Series

_NOTE = (
    "Outside is the mean score outside the band, over all seeds: one that did not learn counts, and one that diverged "
    "counts as 0. Its 95% interval is over the seeds. The differences from the baseline, the study's first variant "
    "with enough seeds, have wider intervals, which allow for the examples and the number of variants. Behind ranks "
    "lists the ranks that are detectably better, with an allowance for all pairs of variants. Worst and "
    f"reach are only of the seeds that learned their band. A variant needs {SEEDS} seeds to be ranked."
)
_HELD_OUT = " Held out is the mean outside the band and the distances that the study says it was tuned on."


def leaderboard(
    series: Sequence[Series], more_cells: Callable[[Series], dict[str, str]] = lambda _: {}, more_notes: str = ""
) -> list[Grid]:
    """Give the table if there are variants to compare and seeds to sum up."""
    entries = [(ranking, entry) for ranking in rankings(series, "out_of_band") for entry in ranking.entries]
    if len(entries) < 2 or all(len(entry.series.runs) == 1 for _, entry in entries):
        return []
    has_held_out = any(entry.series.tuned_on for _, entry in entries)
    rows = [_row(ranking, entry, has_held_out) | more_cells(entry.series) for ranking, entry in entries]
    rows = without_constant(rows, ["task", "context", "band", "behind ranks"])
    return [Grid("Leaderboard", rows, _NOTE + _HELD_OUT * has_held_out + more_notes)]


def _row(ranking: Ranking, entry: Entry, has_held_out: bool) -> dict[str, str]:
    series = entry.series
    learned = series.runs[series.runs["run"].isin(series.learned)]
    worst = reach = ""
    if len(learned) and not series.has_shortcut:
        lowest = learned.loc[learned["worst"].idxmin()]
        low, high = learned["reach_low"].max(), learned["reach_high"].min()
        worst = f"{lowest['worst']:.2f} at {lowest['worst_distance']:.0f}"
        reach = f"{low:.0f}-{high:.0f}" if low <= high else "none"
    held_out = series.seed_scores("held_out").mean() if series.tuned_on else None
    return {
        "variant": series.label,
        "rank": str(ranking.rank(entry) or "") if len(ranking.ranked) > 1 else "",
        "task": series.task_label,
        "context": str(series.context_length),
        "band": series.band,
        "outside": entry.with_interval,
        "against the baseline": _against_baseline(ranking, entry),
        "behind ranks": _as_spans([ranking.rank(other) or 0 for other in ranking.detectably_ahead_of(entry)]),
        "seeds that learned": series.learned_count,
        "in band": number(series.seed_scores("in_band").mean()),
        **({"held out": number(held_out)} if has_held_out else {}),
        "worst": worst,
        "reach": reach,
        **({"chosen": series.chosen} if series.chosen else {}),
    }


def _against_baseline(ranking: Ranking, entry: Entry) -> str:
    if entry.series.has_shortcut:
        return "answers without its source"
    if entry.series.exploratory:
        return f"needs {counted(SEEDS - len(entry.scores), 'more seed')}"
    change = ranking.against_baseline(entry)
    return with_bounds(*change, "+") if change else ""


def _as_spans(ranks: Sequence[int]) -> str:
    """Spell 1, 2, 3 and 5 as "1-3, 5"."""
    steps = groupby(enumerate(sorted(set(ranks))), key=lambda pair: pair[1] - pair[0])
    spans = [[rank for _, rank in span] for _, span in steps]
    return ", ".join(str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)
