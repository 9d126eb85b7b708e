"""What the number of distances in the band does, for variants that differ in their band alone."""

from collections.abc import Sequence

import pandas as pd

from ..metrics.bands import band_spans
from .content import Grid, number
from .plot import Line, Panel, Stroke, plot
from .series import Series, families, shared_label
from .style import Picture

_SCATTERED = Stroke("scattered", {"linestyle": "", "marker": "o", "markerfacecolor": "white", "markersize": 7})
_MEASURES = {"common": "exact match on the common unseen distances", "ratio": "ratio: outside its own band over inside"}


def diversity_grids(series: Sequence[Series]) -> list[Grid]:
    table, common = _runs(series)
    if table.empty:
        return []
    rows = []
    for (family, band), runs in table.groupby(["family", "band"], sort=False):
        learned = runs[runs["learned"]]
        cells = {"variant": family, "band": band, "distances": str(runs["size"].iloc[0])}
        cells |= {"seeds that learned": f"{len(learned)} of {len(runs)}"}
        rows.append(
            cells | {"common unseen": number(learned["common"].mean()), "ratio": number(learned["ratio"].mean())}
        )
    note = (
        f"Means over the seeds that learned their band. The common unseen distances are the {len(common)} tested ones "
        f"that no band holds, from {common[0]} to {common[-1]}. The ratio is over other distances for each band."
    )
    return [Grid("The band's size", rows, note)]


def diversity_figures(series: Sequence[Series]) -> list[Picture]:
    table, _ = _runs(series)
    if table.empty or not table["learned"].any():
        return []
    contents = []
    for column, title in _MEASURES.items():
        lines = []
        for family, runs in table[table["learned"]].groupby("family", sort=False):
            by_size = runs[runs["whole"]].groupby("size")[column]
            lines.append(Line(family, by_size.mean(), (by_size.min(), by_size.max())))
            if len(scattered := runs[~runs["whole"]]):
                by_band = scattered.groupby(["size", "band"])[column].mean().droplevel("band")
                lines.append(Line(family, by_band, stroke=_SCATTERED))
        contents.append(Panel(title, lines))
    caption = "Generalization against the band's size: the mean and the range of the seeds that learned it."
    return [Picture("diversity", plot(contents, "distances in the band", "", log_x=True), caption)]


def _runs(series: Sequence[Series]) -> tuple[pd.DataFrame, list[int]]:
    """A row for each run that has kin with another band, and the distances that all tested and none has seen."""
    kin = families(series, "train.distances")
    unseen = [set(each.scores["distance"][~each.scores["in_band"]]) for members in kin for each in members]
    if not (common := sorted(set.intersection(*unseen)) if unseen else []):
        return pd.DataFrame(), []
    rows = []
    for members in kin:
        family = shared_label(members) + f" ({members[0].setting})" * (len({each.setting for each in series}) > 1)
        for each in members:
            spans = band_spans(each.band)
            facts = {"family": family, "band": each.band, "whole": len(spans) == 1}
            facts["size"] = sum(high - low + 1 for low, high in spans)
            means = each.scores[each.scores["distance"].isin(common)].groupby("run")["exact_match"].mean()
            rows += [
                facts | {"learned": run in each.learned, "common": means[run], "ratio": ratio}
                for run, ratio in zip(each.runs["run"], each.runs["ratio"], strict=True)
                if run in means
            ]
    return pd.DataFrame(rows), common
