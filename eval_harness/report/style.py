"""What all figures share: colours that colour-blind readers can tell apart, type, and panels."""

import contextlib
import contextvars
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
    is_stored: bool = False  # It was drawn once at its own size, and cannot be drawn for another medium.


@dataclass(frozen=True)
class Medium:
    """What figures are drawn for: a page on a screen, or with a `width`, a paper's column or a phone."""

    format: str = "png"
    width: float | None = None  # inches
    dpi: int | None = None  # By default it is fit for print.
    names: Mapping[str, str] = field(default_factory=dict)  # what lines are called in place of their own names
    has_title: bool = True  # If not, only panels that must be told apart have one.
    has_chosen_lines: bool = False  # The user has named them, and so wants to see them together.

    def renamed(self, label: str) -> str:
        """A label starts with its line's name, which settings may follow."""
        own = (name for name in self.names if label == name or label.startswith((f"{name}, ", f"{name} (")))
        name = max(own, key=len, default="")
        return self.names.get(name, "") + label.removeprefix(name)


_medium = contextvars.ContextVar("medium", default=Medium())  # noqa: B039
_IN_PRINT: dict[Any, Any] = {"font.size": 8, "axes.titlesize": 8, "legend.fontsize": 7, "lines.markersize": 3}
_IN_PRINT |= {"pdf.fonttype": 42, "svg.hashsalt": "distgen"}  # publishers refuse Type 3 fonts
_NO_DATE = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


def has_chosen_lines() -> bool:
    return _medium.get().has_chosen_lines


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


def is_narrow() -> bool:
    """Tell whether figures are being drawn for a phone or a paper's column."""
    return (_medium.get().width or math.inf) < 5


def pen(number: int, points: int) -> dict[str, Any]:
    """How to draw the `number`th line of a panel, which has this many points."""
    number %= len(COLOURS)
    every = max(points // 12, 1) if points > 24 else 1
    return {"color": COLOURS[number], "marker": MARKERS[number], "markevery": (number % every, every)}


def panels(
    titles: Sequence[str], xlabel: str, ylabel: str, *, share_x: bool = True, share_y: bool = True, columns: int = 0
) -> tuple[Figure, list[Axes]]:
    """A panel for each title: one large, or a grid of small ones."""
    count, medium = len(titles), _medium.get()
    titles = list(map(medium.renamed, titles)) if medium.has_title or count > 1 else [""]
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3 if count in (5, 6, 9) else 4)
    width, height = {1: (7.0, 3.6), 2: (4.4, 3.0), 3: (3.3, 2.5), 4: (2.6, 1.9)}[columns]
    if printed := medium.width:
        columns = min(columns, max(int(printed / (3.0 if count <= 3 else 1.6)), 1))
        width, height = printed / columns, min(max(0.62 * printed / columns + 0.1, 1.35), 2.6)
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


def finish(figure: Figure, legend: dict[str, Any], heading: str = "") -> bytes:
    """Put the legend below the panels, and render at print resolution."""
    medium = _medium.get()
    if medium.width:
        figure.set_figwidth(medium.width)
    if heading and medium.has_title:
        figure.suptitle(wrapped(heading, int(figure.get_figwidth() * 11)), x=0.01, ha="left", fontsize="large")
    if legend:
        labels = [wrapped(medium.renamed(label), 44) for label in legend]
        longest = max(len(line) for label in labels for line in label.splitlines())
        columns = max(int(figure.get_figwidth() / (matplotlib.rcParams["legend.fontsize"] * (longest + 8) / 120)), 1)
        rows = math.ceil(len(labels) / columns)
        if medium.width:
            figure.set_figheight(figure.get_figheight() + 0.14 * (rows - 2))
        figure.legend(list(legend.values()), labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows))
    data = io.BytesIO()
    dpi = medium.dpi or (300 if len(figure.axes) <= 4 else 200)
    figure.savefig(data, format=medium.format, dpi=dpi, metadata=_NO_DATE[medium.format])
    return data.getvalue()
