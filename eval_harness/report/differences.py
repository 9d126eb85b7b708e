"""How a study's variants differ from each other: in their level, and apart from that in far minus near."""

import math
from collections.abc import Sequence

import pandas as pd

from ..metrics.comparison import TOO_FEW_SEEDS, slope_verdict, whole_curve
from ..metrics.pairing import pair_items
from ..metrics.seeds import SEEDS
from .content import Grid
from .series import Series

MAX_BASELINES = 5
_METHOD = (
    "A variant's exact match minus its baseline's, on the same items. The level is the mean over the tested distances. "
    "Far minus near is the mean over the farther half of them minus that over the nearer half, so a gain that is the "
    "same everywhere leaves it at 0. A 95% interval covers the choice of examples, and where a side has several seeds, "
    "that of its seed too. That part allows for the number of rows here. All seeds count."
)


def difference_grids(series: Sequence[Series], baselines: int) -> list[Grid]:
    """Each variant against so many of the first that have its test rows. A copy of the tables alone gets none."""
    grids = []
    for setting in dict.fromkeys(each.setting for each in series):
        tested = [each for each in series if each.setting == setting and len(each.scores) and not each.retested]
        members = [(each, items) for each in tested if len(items := paired_items(each))] if len(tested) > 1 else []
        pairs = [
            (baseline, member)
            for place, member in enumerate(members)
            for baseline in [other for other in members[:place] if other[0].test_rows == member[0].test_rows][
                :baselines
            ]
        ]
        rows = [
            {"variant": each.label, "baseline": baseline.label} | _cells(pair_items(theirs, items), len(pairs))
            for (baseline, theirs), (each, items) in pairs
        ]
        if rows:
            grids.append(Grid(f"Paired differences: {setting}", rows, _METHOD))
    return grids


def paired_items(series: Series) -> pd.DataFrame:
    if (items := series.items()).empty:
        return items
    items = items.merge(series.finished[["run", "seed"]], on="run")
    if "exposed" in items and not items["exposed"].all():
        items = items[~items["exposed"].eq(True)]
    items = items.filter(["distance", "example", "context_id", "block", "exact_match", "seed"])
    return items if series.settings["train"]["steps"] else items.drop(columns="seed")


def _cells(pairs: pd.DataFrame, comparisons: int) -> dict[str, str]:
    found = whole_curve(pairs, comparisons)
    level = "lower" if found["ci_high"] < 0 else "higher" if found["ci_low"] > 0 else "no detectable change"
    level = TOO_FEW_SEEDS if found.get("seeds", SEEDS) < SEEDS else level
    return {
        "level": _cell(found["difference"], found["ci_low"], found["ci_high"], level),
        "far minus near": _cell(found["slope_change"], found["slope_low"], found["slope_high"], slope_verdict(found)),
    }


def _cell(change: float, low: float, high: float, words: str) -> str:
    return "" if math.isnan(change) else f"{change:+.2f} ({low:+.2f} to {high:+.2f}), {words}"
