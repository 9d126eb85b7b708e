"""What training on another task too does to the first: mixed minus alone, at each distance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from scipy.special import stdtrit

from ..metrics.bands import band_spans
from ..metrics.scores import wilson
from .content import Grid
from .plot import Guide, Line, Panel, Shade, plot
from .series import Series
from .style import COLOURS, OTHER_BAND, Picture

_METHOD = (
    "Exact match mixed minus alone, after equally many rows of the tested task: the mean over the seeds in which "
    "both learned their band. The 95% interval spans both Student's over those seeds and Newcombe's over the examples."
)


@dataclass(frozen=True)
class Transfer:
    mixed: Series
    seeds: int
    gains: pd.DataFrame  # by distance: gain, low, high


def transfers(series: Sequence[Series]) -> list[Transfer]:
    """Each mixture beside the variant that has the same settings, and as many rows of its task, but no other task."""

    def key(each: Series) -> tuple[str, float]:
        rows = each.settings["train"]["batch_size"] / (1 + len(each.mix))
        return each.identity("train.mix", "train.batch_size"), rows

    trained = [each for each in series if len(each.scores) and not each.retested]
    alone = {key(each): each for each in trained if not each.mix}
    return [_compare(each, alone[key(each)]) for each in trained if each.mix and key(each) in alone]


def _compare(mixed: Series, alone: Series) -> Transfer:
    one, other = (each.scores[each.scores["run"].isin(each.learned)] for each in (mixed, alone))
    pairs = one.merge(other, on=["seed", "distance"], suffixes=("", "_alone"))
    gains = {distance: _gain(seeds) for distance, seeds in pairs.groupby("distance")}
    table = pd.DataFrame.from_dict(gains, orient="index", columns=["gain", "low", "high"])
    return Transfer(mixed, pairs["seed"].nunique(), table)


def _gain(seeds: pd.DataFrame) -> tuple[float, float, float]:
    """All seeds meet the same examples, so more seeds do not add to their number."""
    a, b, count = seeds["exact_match"].mean(), seeds["exact_match_alone"].mean(), len(seeds)
    (a_low, a_high), (b_low, b_high) = (wilson(rate, seeds["n"].iloc[0]) for rate in (a, b))
    spread = stdtrit(count - 1, 0.975) * (seeds["exact_match"] - seeds["exact_match_alone"]).sem() if count > 1 else 0
    below, above = max(spread, math.hypot(a - a_low, b_high - b)), max(spread, math.hypot(a_high - a, b - b_low))
    return a - b, max(a - b - below, -1), min(a - b + above, 1)


def transfer_grids(series: Sequence[Series]) -> list[Grid]:
    if not (found := transfers(series)):
        return []
    columns = {
        f"{each.mixed.label} ({each.mixed.task}, {each.seeds} seeds)": {
            distance: f"{gain:+.2f} ({low:+.2f} to {high:+.2f})"
            for distance, gain, low, high in each.gains.itertuples()
        }
        for each in found
    }
    distances = sorted({distance for each in found for distance in each.mixed.scores["distance"]})
    rows = [{"distance": str(d)} | {name: cells.get(d, "") for name, cells in columns.items()} for d in distances]
    return [Grid("Transfer", rows, _METHOD, long=True)]


def transfer_figures(series: Sequence[Series]) -> list[Picture]:
    found = [each for each in transfers(series) if each.seeds]
    if not found:
        return []
    labels, shared = list(dict.fromkeys(each.mixed.label for each in found)), dict[str, list[Transfer]]()
    for each in found:
        others = ", ".join(f"{task} at {band}" for task, band in each.mixed.mix.items())
        title = f"{each.mixed.task} at {each.mixed.band}, with {others}"
        shared.setdefault(title if len(labels) <= len(COLOURS) else f"{each.mixed.label}: {title}", []).append(each)
    contents = [_panel(title, members) for title, members in shared.items()]
    png = plot(contents, "distance (tokens)", "exact match, mixed minus alone", limits=(-1.03, 1.03), labels=labels)
    return [Picture("transfer", png, _METHOD)]


def _panel(title: str, members: list[Transfer]) -> Panel:
    first = members[0].mixed
    other_spans = [span for band in first.mix.values() for span in band_spans(band)]
    shades = [Shade("the other task's band", other_spans, OTHER_BAND), Shade("its band", band_spans(first.band))]
    lines = [Line(each.mixed.label, each.gains["gain"], (each.gains["low"], each.gains["high"])) for each in members]
    return Panel(title, lines, [Guide("", 0)], shades)
