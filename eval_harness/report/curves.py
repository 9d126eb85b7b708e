"""A study's figures: scores against distance or length, and the learning curves."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..metrics.summary import LEARNED
from .series import SEEDS, Series, band_spans
from .style import BAND, BASELINE, COLOURS, GREY, HELD_OUT, Picture, finish, house_style, panels, pen, shade

MAX_PANELS = 24  # in one figure
Panel = tuple[str, list[Series]]
_UNLEARNED: dict[str, Any] = {"linestyle": ":", "linewidth": 1.1}


def study_figures(series: Sequence[Series]) -> list[Picture]:
    tested = [each for each in series if len(each.scores)]
    trained = [each for each in tested if len(each.training)]
    axis = series[0].axis
    lines = (
        "A line is the mean of the seeds that learned their band, and its shading is their range. A seed that did not "
        "learn its band is dotted."
    )
    learning = "on the training rows, before the model learned from them. Each line is one seed."
    pictures = []
    with house_style():
        if axis == "length":
            plot = Plot(axis, "token accuracy", functools.partial(_draw_scores, column="token_accuracy"))
            pictures += _figures(axis, f"Token accuracy against length. {lines}", tested, plot)
        caption = f"Exact match against {axis}. {lines} A single seed is shaded by its 95% Wilson interval."
        plot = Plot(f"{axis} (tokens)", "exact match", _draw_scores, _draw_held_out)
        pictures += _figures("exact_match" if axis == "length" else axis, caption, tested, plot)
        pictures += _figures("learning", f"Exact match {learning}", trained, _by_step("exact_match"))
        return pictures + _figures("loss", f"Loss per answer token {learning}", trained, _by_step("loss"))


def run_figure(summary: pd.DataFrame, scores: pd.DataFrame) -> bytes:
    """One run's curve, for its model card."""
    axis = "length" if "length" in scores else "distance"
    series = Series(summary["variant"].iloc[0], summary, scores, pd.DataFrame(), axis)
    with house_style():
        figure, (axes,) = panels([""], f"{axis} (tokens)", "exact match")
        line, extras = _draw_scores(axes, series, 0)
        return finish(figure, {series.label: line} | extras)


@dataclass(frozen=True)
class Plot:
    """What each panel of a figure shows. Both functions also give entries for the legend."""

    xlabel: str
    ylabel: str
    draw: Callable[[Axes, Series, int], tuple[Line2D, dict[str, Any]]]  # one series, with the number of its pen
    mark: Callable[[Axes, Sequence[Series]], dict[str, Any]] = lambda axes, members: {}  # the panel as a whole


def _figures(name: str, caption: str, series: list[Series], plot: Plot) -> list[Picture]:
    """Where colours are too few for all variants but enough for those with seeds, the others move out."""
    firm = {each.label for each in series if not each.exploratory}
    if not 0 < len(firm) <= len(COLOURS) < len({each.label for each in series}):
        return _pages(name, caption, series, plot)
    main, rest = ([each for each in series if (each.label in firm) == wanted] for wanted in (True, False))
    warning = f"Exploratory: fewer than {SEEDS} seeds. {caption}"
    return _pages(name, caption, main, plot) + _pages(f"{name}-exploratory", warning, rest, plot)


def _pages(name: str, caption: str, series: list[Series], plot: Plot) -> list[Picture]:
    layout, labels = _arrange(series), list(dict.fromkeys(each.label for each in series))
    pictures = []
    for start in range(0, len(layout), MAX_PANELS):
        page = layout[start : start + MAX_PANELS]
        same_context = len({each.context_length for each in series}) == 1
        figure, grid = panels([title for title, _ in page], plot.xlabel, plot.ylabel, share_x=same_context)
        lines: dict[str, Any] = {}
        extras: dict[str, Any] = {}
        for axes, (_, members) in zip(grid, page, strict=True):
            for each in members:
                line, more = plot.draw(axes, each, labels.index(each.label) if len(labels) <= len(COLOURS) else 0)
                if each.label not in lines or line.get_linestyle() == "-":
                    lines[each.label] = line
                extras |= more
            extras |= plot.mark(axes, members)
        if len(labels) > len(COLOURS) and len({each.setting for each in series}) == 1:
            figure.suptitle(series[0].setting, x=0.01, ha="left", fontsize=11)
        number = f"-{start // MAX_PANELS + 1}" if start else ""
        legend = (lines if len(labels) <= len(COLOURS) else {}) | extras
        pictures.append(Picture(name + number, finish(figure, legend), caption))
    return pictures


def _arrange(series: list[Series]) -> list[Panel]:
    """Lines share a panel if they share its task, context and band, and colours can still tell them apart."""
    if len({each.label for each in series}) > len(COLOURS):
        several = len({each.setting for each in series}) > 1
        return [(f"{each.label} ({each.setting})" if several else each.label, [each]) for each in series]
    shared: dict[str, list[Series]] = {}
    for each in series:
        shared.setdefault(f"{each.setting}, band {each.band}", []).append(each)
    return list(shared.items())


def _draw_scores(axes: Axes, series: Series, number: int, column: str = "exact_match") -> tuple[Line2D, dict[str, Any]]:
    extras = _draw_background(axes, series, column)
    axis, style = series.axis, pen(number, series.scores[series.axis].nunique())
    unlearned = series.scores["run"].isin(series.unlearned)
    for _, run in series.scores[unlearned].groupby("run"):
        (line,) = axes.plot(run[axis], run[column], **style | _UNLEARNED, markerfacecolor="white")
        meaning = f"below {LEARNED} in its band" if series.retested else "did not learn its band"
        extras[meaning] = Line2D([], [], color=GREY, **_UNLEARNED)
    if len(counted := series.scores[~unlearned]):
        points, by_interval = counted.groupby(axis), counted["run"].nunique() == 1 and column == "exact_match"
        mean, (low, high) = points[column].mean(), ("ci_low", "ci_high") if by_interval else (column, column)
        axes.fill_between(mean.index, points[low].min(), points[high].max(), color=style["color"], alpha=0.18, lw=0)
        (line,) = axes.plot(mean.index, mean, linewidth=1.7, **style)
    return line, extras


def _draw_held_out(axes: Axes, members: Sequence[Series]) -> dict[str, Any]:
    """Shade the distances that are held out for every line of a panel."""
    if not all(each.tuned_on for each in members):
        return {}
    flags = pd.concat([each.scores for each in members]).groupby("distance")["held_out"].all()
    stretches = [list(stretch) for held_out, stretch in groupby(flags.index, key=flags.get) if held_out]
    shade(axes, [(stretch[0], stretch[-1]) for stretch in stretches], HELD_OUT)
    return {"held out from tuning": Patch(color=HELD_OUT)} if stretches else {}


def _draw_background(axes: Axes, series: Series, column: str) -> dict[str, Any]:
    if not axes.lines:
        shade(axes, band_spans(series.band))
        axes.set_ylim(-0.03, 1.03)
    if series.axis == "length":
        axes.plot(series.scores.groupby("length")[f"blind_{column}"].max(), **BASELINE)
    else:
        axes.axhline(series.runs["source_blind"].max(), **BASELINE)
    blind = "input-blind" if series.axis == "length" else "source-blind"
    return {"training band": Patch(color=BAND), f"{blind} baseline": Line2D([], [], **BASELINE)}


def _by_step(column: str) -> Plot:
    def draw(axes: Axes, series: Series, number: int) -> tuple[Line2D, dict[str, Any]]:
        for _, run in series.training.groupby("run"):
            (line,) = axes.plot(run["step"], run[column], linewidth=1.2, **pen(number, len(run)))
        if column == "exact_match":
            axes.set_ylim(-0.03, 1.03)
        return line, {}

    return Plot("step", column.replace("_", " "), draw)
