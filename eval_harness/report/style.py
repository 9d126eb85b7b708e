"""What all figures share: colours that colour-blind readers can tell apart, type, and panels."""

import contextlib
import contextvars
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's palette without its yellow. Markers repeat the distinction for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vP"
GREY, BAND, OTHER_BAND, HELD_OUT = "#555555", "#E4E4E4", "#FBE9CF", "#FDF4D5"
BASELINE: dict[str, Any] = {"color": GREY, "linestyle": (0, (4, 3)), "linewidth": 1}
_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#DDDDDD",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.markersize": 4,
    "text.parse_math": False,  # a user's `$` is a dollar sign
}


@dataclass(frozen=True)
class Picture:
    name: str  # of its file, without the ending
    image: bytes
    caption: str


@dataclass(frozen=True)
class Medium:
    """What figures are drawn for: a page on a screen, or with a `width`, a paper's column."""

    format: str = "png"
    width: float | None = None  # inches


_medium = contextvars.ContextVar("medium", default=Medium())  # noqa: B039
_IN_PRINT: dict[Any, Any] = {"font.size": 8, "axes.titlesize": 8, "legend.fontsize": 7, "lines.markersize": 3}
_IN_PRINT |= {"pdf.fonttype": 42, "svg.hashsalt": "distgen"}  # publishers refuse Type 3 fonts
_NO_DATE = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextlib.contextmanager
def drawing_for(medium: Medium) -> Iterator[None]:
    before = _medium.set(medium)
    try:
        yield
    finally:
        _medium.reset(before)


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE | _IN_PRINT if _medium.get().width else _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # the page shows such names in full
        yield


def pen(number: int, points: int) -> dict[str, Any]:
    """How to draw the `number`th line of a panel, which has this many points."""
    number %= len(COLOURS)
    every = max(points // 12, 1) if points > 24 else 1
    return {"color": COLOURS[number], "marker": MARKERS[number], "markevery": (number % every, every)}


def panels(
    titles: Sequence[str], xlabel: str, ylabel: str, *, share_x: bool = True, share_y: bool = True, columns: int = 0
) -> tuple[Figure, list[Axes]]:
    """A panel for each title: one large, or a grid of small ones."""
    count = len(titles)
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count in (5, 6, 9) else 4)
    width, height = {1: (7.0, 3.6), 2: (4.4, 3.0), 3: (3.3, 2.5), 4: (2.6, 1.9)}[columns]
    if printed := _medium.get().width:
        columns = min(columns, max(int(printed / (3.0 if count <= 3 else 1.6)), 1))
        width, height = printed / columns, min(0.62 * printed / columns + 0.1, 2.6)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width * columns, height * rows + 0.6), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharex=share_x, sharey=share_y, squeeze=False).flat)
    for number, (axes, title) in enumerate(zip(grid, titles, strict=False)):
        axes.set_title(wrapped(title, int(width * 110 / matplotlib.rcParams["font.size"])), loc="left")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        if number + columns >= count:
            axes.set_xlabel(xlabel)
            axes.tick_params(labelbottom=True)
        if number % columns == 0:
            axes.set_ylabel(ylabel)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def shade(axes: Axes, spans: Sequence[tuple[int, int]], colour: str = BAND) -> None:
    for low, high in spans:
        axes.axvspan(low - 0.5, high + 0.5, color=colour, linewidth=0, zorder=0, antialiased=False)


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="...")


def finish(figure: Figure, legend: dict[str, Any]) -> bytes:
    """Put the legend below the panels, and render at print resolution."""
    medium = _medium.get()
    if medium.width:
        figure.set_figwidth(medium.width)
    if legend:
        labels = [wrapped(label, 44) for label in legend]
        longest = max(len(line) for label in labels for line in label.splitlines())
        columns = max(int(figure.get_figwidth() / (matplotlib.rcParams["legend.fontsize"] * (longest + 8) / 120)), 1)
        rows = math.ceil(len(labels) / columns)
        if medium.width:
            figure.set_figheight(figure.get_figheight() + 0.14 * (rows - 2))
        figure.legend(list(legend.values()), labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows))
    data = io.BytesIO()
    figure.savefig(
        data, format=medium.format, dpi=300 if len(figure.axes) <= 4 else 200, metadata=_NO_DATE[medium.format]
    )
    return data.getvalue()
