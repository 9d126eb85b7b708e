"""Two tasks in one stream, beside each alone (the paper's figures 4 and 5)."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ...metrics.bands import band_points, band_spans
from ..content import Grid
from ..plot import SHARE, Panel, Shade, Stroke, plot
from ..series import Series
from ..style import BAND, OTHER_BAND, Picture
from .seeds import ALL_SEEDS, MEASURES, mean_line

NEARBY = 15  # distances from either band
_MIXED = Stroke("in one stream with the other task", {"marker": ""})
_ALONE = Stroke("alone", {"linestyle": "--", "linewidth": 1.2, "marker": ""})
_DATA_KEYS = ("task.name", "task.test_pairs", "train.distances", "train.mix")
_NOTE = (
    "Mixed minus alone, as token accuracy / first token, with all seeds. Both have equally many steps, so a mixed task "
    f"gets fewer examples, as in the paper. Nearby is within {NEARBY} of either band, and far is the rest."
)


class Transfer(NamedTuple):
    mixed: Series
    alone: Series


def transfers(series: Sequence[Series]) -> list[Transfer]:
    """Each mixture beside the variant that has the same settings and band, but no other task."""

    def key(each: Series) -> tuple[str, str, str]:
        return each.identity(*_DATA_KEYS), each.task, each.band

    trained = [each for each in series if len(each.scores) and not each.retested]
    alone = {key(each): each for each in trained if not each.mix}
    return [Transfer(each, alone[key(each)]) for each in trained if each.mix and key(each) in alone]


def transfer_grids(series: Sequence[Series]) -> list[Grid]:
    rows = [_row(each) for each in transfers(series)]
    return [Grid("Transfer", rows, _NOTE)] if rows else []


def _row(transfer: Transfer) -> dict[str, str]:
    mixed, alone = (each.scores.groupby("distance")[list(MEASURES)].mean() for each in transfer)
    gains = mixed - alone
    own = set(band_points(transfer.mixed.band))
    other = {distance for band in transfer.mixed.mix.values() for distance in band_points(band)} - own
    nearby = {distance + step for distance in own | other for step in range(-NEARBY, NEARBY + 1)}
    regions = {"its band": own, "the other's band": other, "nearby": nearby - own - other}
    regions["far"] = set(gains.index) - nearby
    learned = (f"{len(each.learned)} of {len(each.runs)}" for each in transfer)
    row = {"variant": transfer.mixed.label, "task": transfer.mixed.task, "learned, mixed / alone": " / ".join(learned)}
    for name, distances in regions.items():
        row[name] = " / ".join(f"{gain:+.2f}" for gain in gains[gains.index.isin(distances)].mean().dropna())
    return row


def transfer_figures(series: Sequence[Series]) -> list[Picture]:
    """A panel for each trained mixture, with both of its tasks if both were tested."""
    shared: dict[tuple[str, str], list[Transfer]] = {}
    for each in transfers(series):
        shared.setdefault((json.dumps(_bands(each.mixed)), each.mixed.identity(*_DATA_KEYS)), []).append(each)
    return [
        Picture(
            f"transfer-{column}",
            plot([_panel(members, column) for members in shared.values()], "distance (tokens)", words, limits=SHARE),
            f"{words.capitalize()} of each task, when trained in one stream with the other and alone. {ALL_SEEDS}",
        )
        for column, words in MEASURES.items()
        if shared
    ]


def _panel(members: list[Transfer], column: str) -> Panel:
    first = members[0].mixed
    model = ", ".join(first.swept) or first.setting_of("model.encoding")
    panel = Panel(f"{model}; bands {' and '.join(_bands(first).values())}")
    for (task, band), colour in zip(_bands(first).items(), (BAND, OTHER_BAND), strict=False):
        panel.shades.append(Shade(f"band of {task}", band_spans(band), colour))
    for mixed, alone in sorted(members, key=lambda each: each.mixed.task):
        panel.lines += [mean_line(mixed.task, mixed, column, _MIXED), mean_line(alone.task, alone, column, _ALONE)]
    return panel


def _bands(series: Series) -> dict[str, str]:
    return dict(sorted({series.task: series.band, **series.mix}.items()))
