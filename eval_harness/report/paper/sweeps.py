"""What the band's width does (the paper's figure 3), and the model's (its figure 7)."""

from collections.abc import Callable, Sequence

import pandas as pd

from ...metrics.bands import band_points
from ..content import Grid, number
from ..curves import band_shade
from ..plot import SHARE, Guide, Line, Panel, plot
from ..series import Series, families, shared_label
from ..style import Picture
from .seeds import ALL_SEEDS, MEASURES, mean_line

_WIDTH = ("model.hidden_size", "model.intermediate_size")
_BY_BAND = {
    "summed_above_band": "token accuracy, summed above the band",
    "p_ratio": "P: that over the sum in the band",
    "summed_first_token_above_band": "first token, summed above the band",
    "first_token_p_ratio": "P of the first token",
}
_BY_WIDTH = {"summed_accuracy": "token accuracy, summed", "summed_first_token": "first token, summed"}


def band_grids(series: Sequence[Series]) -> list[Grid]:
    rows = [
        {"variant": shared_label(members), "band": each.band}
        | {"seeds that learned": f"{len(each.learned)} of {len(each.runs)}"}
        | {heading: number(each.finished[column].mean()) for column, heading in _BY_BAND.items()}
        for members in _band_families(series)
        for each in sorted(members, key=_band_end)
    ]
    note = "Means over all seeds. Sums are over the distances 1 to 120."
    return [Grid("The band's size", rows, note)] if rows else []


def band_figures(series: Sequence[Series]) -> list[Picture]:
    def panel(members: list[Series], column: str) -> Panel:
        named = {f"band {each.band}": each for each in sorted(members, key=_band_end)}
        lines = [mean_line(label, each, column) for label, each in named.items()]
        ends = [Guide("the band's end", x=_band_end(each), label=label) for label, each in named.items()]
        return Panel(_title(members, series), lines, ends)

    kin = _band_families(series)
    sums = _against(kin, series, _band_end, _BY_BAND, "the band's largest distance", "diversity")
    return _curves(kin, panel, "bands", "each band") + sums


def width_figures(series: Sequence[Series]) -> list[Picture]:
    def panel(members: list[Series], column: str) -> Panel:
        lines = [mean_line(f"width {_width(each)}", each, column) for each in sorted(members, key=_width)]
        return Panel(_title(members, series), lines, shades=[band_shade(members[0])])

    kin = families(series, *_WIDTH)
    return _against(kin, series, _width, _BY_WIDTH, "width", "size") + _curves(kin, panel, "widths", "each width")


def _curves(
    kin: list[list[Series]], panel: Callable[[list[Series], str], Panel], name: str, what: str
) -> list[Picture]:
    """For each measure, a panel for each family and a line for each of its members."""
    return [
        Picture(
            f"{name}-{column}",
            plot([panel(members, column) for members in kin], "distance (tokens)", words, limits=SHARE),
            f"{words.capitalize()} against distance, for {what}. {ALL_SEEDS}",
        )
        for column, words in MEASURES.items()
        if kin
    ]


def _against(
    kin: list[list[Series]],
    series: Sequence[Series],
    x_of: Callable[[Series], int],
    columns: dict[str, str],
    xlabel: str,
    name: str,
) -> list[Picture]:
    """A panel for each column of the summary, and a line for each family."""
    contents = [Panel(title) for title in columns.values()]
    for members in kin:
        runs = pd.concat(each.finished.assign(x=x_of(each)) for each in members).dropna(subset="summed_accuracy")
        for column, panel in zip(columns, contents, strict=True) if len(runs) else ():
            by_x = runs.groupby("x")[column]
            panel.lines.append(Line(_title(members, series), by_x.mean(), (by_x.min(), by_x.max())))
    if not contents[0].lines:
        return []
    log_x = all(x_of(each) > 0 for members in kin for each in members)
    png = plot(contents, xlabel, "", share_y=False, log_x=log_x)
    return [Picture(name, png, f"Sums over the distances 1 to 120, against {xlabel}. {ALL_SEEDS}")]


def _title(members: list[Series], series: Sequence[Series]) -> str:
    several_tasks = len({each.setting for each in series}) > 1
    return shared_label(members) + (f" ({members[0].setting})" if several_tasks else "")


def _band_families(series: Sequence[Series]) -> list[list[Series]]:
    """Those whose bands start at one distance, and so differ only in their size."""
    kin = families(series, "train.distances")
    return [members for members in kin if len({band_points(each.band)[0] for each in members}) == 1]


def _band_end(series: Series) -> int:
    return band_points(series.band)[-1]


def _width(series: Series) -> int:
    return series.setting_of("model.hidden_size")
