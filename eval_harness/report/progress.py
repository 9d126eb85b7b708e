"""The whole curve as training goes: distance against step."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from ..storage.bands import band_spans
from .curves import MAX_PANELS
from .series import Series
from .style import COLOURS, Picture, finish, house_style, panels


@house_style()
def progress_figures(series: Sequence[Series]) -> list[Picture]:
    shown = [each for each in series if len(each.progress)][:MAX_PANELS]
    if not shown:
        return []
    axis, several = shown[0].axis, len({each.setting for each in shown}) > 1
    titles = [f"{each.label} ({each.setting})" if several else each.label for each in shown]
    figure, grid = panels(titles, "step", f"{axis.name} (tokens)", share_x=False, share_y=not several)
    for axes, each in zip(grid, shown, strict=True):
        scores = each.progress.pivot_table(axis.measure, axis.name, "step")
        mesh = axes.pcolormesh(scores.columns, scores.index, scores, vmin=0, vmax=1, shading="nearest", rasterized=True)
        edge = _mark_the_band(axes, each)
    figure.colorbar(mesh, ax=grid, label=axis.measure.replace("_", " "), pad=0.01)
    caption = "The test's score as training goes, as the mean of the seeds. Choose no step by it: these are test rows."
    return [Picture("progress", finish(figure, {"the ends of the band": edge} if edge else {}), caption)]


def _mark_the_band(axes: Axes, series: Series) -> object:
    axes.grid(visible=False)
    ends = [end for low, high in band_spans(series.band) for end in (low - 0.5, high + 0.5)]
    lines = [axes.axhline(end, color=COLOURS[1], linewidth=1) for end in ends]
    return lines[0] if lines else None
