"""A study's figures: scores against distance or length, the learning curves, and the whole curve as training goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby

import pandas as pd
from matplotlib.axes import Axes

from ..analysis.intervals import SEEDS
from ..analysis.summary import LEARNED
from ..storage.bands import band_spans
from .plot import SHARE, Guide, Line, Panel, Shade, Stroke, plot, range_line
from .series import Series
from .style import COLOURS, HELD_OUT, Picture, finish, has_chosen_lines, house_style, panels

Baseline = Callable[[Series], list[Guide]]
MAX_PANELS = 24  # in one figure
COINCIDES = 0.02  # Two scores that differ by less are drawn on each other.
SEED_LINES = "A line is the mean of all seeds. A seed that did not learn its band is also drawn alone, dotted."
_DOTTED = {"linestyle": ":", "linewidth": 1.1, "markerfacecolor": "white"}


@dataclass(frozen=True)
class Plot:
    """One kind of figure."""

    name: str  # of its file
    caption: str
    xlabel: str
    ylabel: str
    panel: Callable[[str, Sequence[Series]], Panel]  # from its title and the series in it
    limits: tuple[float, float] | None = SHARE
    log_x: bool = False
    splits_hidden_lines: bool = False  # Lines that would hide each other then get a panel each.


def score_plot(
    name: str, column: str, caption: str, baseline: Baseline = lambda _: [], xlabel: str = "distance (tokens)"
) -> Plot:
    """Draw a column of the results against the axis."""

    def panel(title: str, members: Sequence[Series]) -> Panel:
        lines = [line for series in members for line in score_lines(series, column)]
        guides = [guide for series in members for guide in baseline(series)]
        return Panel(title, lines, guides, [band_shade(members[0]), _held_out_shade(members)])

    return Plot(name, caption, xlabel, column.replace("_", " "), panel, splits_hidden_lines=True)


def learning_plots() -> list[Plot]:
    def by_step(column: str) -> Callable[[str, Sequence[Series]], Panel]:
        def panel(title: str, members: Sequence[Series]) -> Panel:
            runs = [(series.label, run) for series in members for _, run in series.training.groupby("run")]
            thin = Stroke(style={"linewidth": 1.2})
            return Panel(title, [Line(label, run.set_index("step")[column], stroke=thin) for label, run in runs])

        return panel

    rows = "on the training rows, before the model learned from them. Each line is one seed."
    return [
        Plot("learning", f"Exact match {rows}", "step", "exact match", by_step("exact_match")),
        Plot("loss", f"Loss per answer token {rows}", "step", "loss", by_step("loss"), limits=None),
    ]


def score_lines(series: Series, column: str) -> list[Line]:
    """Each seed that did not learn its band, and the mean of all."""
    scores = series.scores.set_index(series.axis.name)
    unlearned = scores["run"].isin(series.unlearned)
    on_other_rows = series.retested or series.trained_length
    dotted = Stroke(f"below {LEARNED} in its band" if on_other_rows else "did not learn its band", _DOTTED)
    lines = [Line(series.label, run[column], stroke=dotted) for _, run in scores[unlearned].groupby("run")]
    if scores["run"].nunique() > 1:
        lines.append(range_line(series.label, scores.groupby(level=0)[column]))
    elif not lines:
        interval = (scores["ci_low"], scores["ci_high"]) if column == "exact_match" else None
        lines.append(Line(series.label, scores[column], interval))
    return lines


def band_shade(series: Series) -> Shade:
    return Shade("training band", band_spans(series.band))


def figures(kind: Plot, series: Sequence[Series]) -> list[Picture]:
    """Where colours are too few for all variants but enough for those with seeds, the others move out."""
    firm = {each.label for each in series if not each.exploratory}
    if not 0 < len(firm) <= len(COLOURS) < len({each.label for each in series}):
        return _pages(kind, kind.name, kind.caption, series)
    main = [each for each in series if each.label in firm]
    rest = [each for each in series if each.label not in firm]
    warning = f"Exploratory: fewer than {SEEDS} seeds. {kind.caption}"
    return _pages(kind, kind.name, kind.caption, main) + _pages(kind, f"{kind.name}-exploratory", warning, rest)


def arrange(series: Sequence[Series]) -> list[tuple[str, list[Series]]]:
    """Lines share a panel if they share its task, context and band, and colours can still tell them apart."""
    if len({each.label for each in series}) > len(COLOURS):
        return _each_alone(series)
    shared: dict[str, list[Series]] = {}
    for each in series:
        shared.setdefault(f"{each.setting}, band {each.band}" if each.band else each.setting, []).append(each)
    return list(shared.items())


def _each_alone(series: Sequence[Series]) -> list[tuple[str, list[Series]]]:
    several = len({each.setting for each in series}) > 1
    return [(f"{each.label} ({each.setting})" if several else each.label, [each]) for each in series]


def _hides_lines(panel: Panel) -> bool:
    """Tell whether two of at least three lines lie on each other for most of their points."""
    curves = {line.label: line.y for line in panel.lines}  # A label's last line is the mean of its seeds.
    shares = ((first - second).abs().lt(COINCIDES).mean() for first, second in combinations(curves.values(), 2))
    return len(curves) > 2 and any(share > 0.5 for share in shares)


def _pages(kind: Plot, name: str, caption: str, series: Sequence[Series]) -> list[Picture]:
    labels, settings = list(dict.fromkeys(each.label for each in series)), {each.setting for each in series}
    contents = [kind.panel(title, members) for title, members in arrange(series)]
    hides_lines = kind.splits_hidden_lines and not has_chosen_lines() and any(map(_hides_lines, contents))
    if hides_lines:
        contents = [kind.panel(title, members) for title, members in _each_alone(series)]
    is_split = hides_lines or len(labels) > len(COLOURS)
    heading = series[0].setting if is_split and len(settings) == 1 else ""
    same_context = len({each.context_length for each in series}) == 1
    pictures = []
    for page, start in enumerate(range(0, len(contents), MAX_PANELS), 1):
        png = plot(
            contents[start : start + MAX_PANELS],
            kind.xlabel,
            kind.ylabel,
            limits=kind.limits,
            labels=labels,
            share_x=same_context,
            log_x=kind.log_x,
            heading=heading,
            columns=len(settings) if is_split and len(settings) == 2 else 0,  # which gives each variant a row
        )
        pictures.append(Picture(name if page == 1 else f"{name}-{page}", png, caption))
    return pictures


def _held_out_shade(members: Sequence[Series]) -> Shade:
    """The distances that are held out for every line of a panel."""
    stretches = []
    if all(each.tuned_on for each in members):
        flags = pd.concat([each.scores for each in members]).groupby("distance")["held_out"].all()
        stretches = [list(stretch) for held_out, stretch in groupby(flags.index, key=flags.get) if held_out]
    return Shade("held out from tuning", [(stretch[0], stretch[-1]) for stretch in stretches], HELD_OUT)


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
