"""How a study's variants differ from each other: in their level, and apart from that in far minus near."""

import math
from collections.abc import Sequence

import pandas as pd

from ..metrics.comparison import difference, slope_difference
from ..metrics.intervals import spanning_seeds
from .content import Grid
from .series import Series

MAX_BASELINES = 5
_METHOD = (
    "A variant's exact match minus its baseline's, on the same items. The level is the mean over the tested distances. "
    "Far minus near is the mean over the farther half of them minus that over the nearer half, so a gain that is the "
    "same everywhere leaves it at 0. A 95% interval covers the choice of examples, and where a side has several seeds, "
    "that of its seed too. Seeds that did not learn their band are left out."
)


def difference_grids(series: Sequence[Series], baselines: int) -> list[Grid]:
    """Each variant against so many of the first that have its test rows. A copy of the tables alone gets none."""
    grids = []
    for setting in dict.fromkeys(each.setting for each in series):
        tested = [each for each in series if each.setting == setting and len(each.scores) and not each.retested]
        members = [(each, items) for each in tested if len(items := _items(each))] if len(tested) > 1 else []
        rows = []
        for place, (each, items) in enumerate(members):
            alike = [member for member in members[:place] if member[0].test_rows == each.test_rows]
            for baseline, baseline_items in alike[:baselines]:
                rows.append({"variant": each.label, "baseline": baseline.label} | _cells(baseline_items, items))
        if rows:
            grids.append(Grid(f"Paired differences: {setting}", rows, _METHOD))
    return grids


def _items(series: Series) -> pd.DataFrame:
    if (items := series.items()).empty:
        return items
    seeds = series.finished.loc[~series.finished["run"].isin(series.unlearned), ["run", "seed"]]
    items = items.merge(seeds, on="run")
    if "exposed" in items and not items["exposed"].all():
        items = items[~items["exposed"].eq(True)]
    return items.filter(["seed", "distance", "example", "context_id", "block", "exact_match"])


def _cells(a: pd.DataFrame, b: pd.DataFrame) -> dict[str, str]:
    """Seeds are paired where both sides have the same. Otherwise each of one side meets each of the other."""
    keys = ["distance", "example", "seed"] if set(a["seed"]) == set(b["seed"]) else ["distance", "example"]
    pairs = a.merge(b, on=keys, suffixes=("_a", "_b"))
    level, slope = difference(pairs), slope_difference(pairs)
    curves = [side.astype({"exact_match": float}).pivot_table("exact_match", "seed", "distance") for side in (a, b)]
    half = curves[0].shape[1] // 2
    levels = [curve.mean(axis=1) for curve in curves]
    slopes = [curve.iloc[:, half:].mean(axis=1) - curve.iloc[:, :half].mean(axis=1) for curve in curves]
    return {
        "level": _cell(level["difference"], level["ci_low"], level["ci_high"], levels, ("lower", "higher")),
        "far minus near": _cell(
            slope["slope_change"], slope["slope_low"], slope["slope_high"], slopes, ("far loses", "far gains")
        ),
    }


def _cell(change: float, low: float, high: float, by_seed: list[pd.Series], words: tuple[str, str]) -> str:
    """`low` and `high` are over the examples. The interval spans Student's over the seeds too."""
    if math.isnan(change):
        return ""
    several = [side for side in by_seed if len(side) > 1]
    error = math.hypot(*(side.sem() for side in several))
    low, high = spanning_seeds(change, (low, high), error, min(map(len, several), default=1))
    word = words[0] if high < 0 else words[1] if low > 0 else "no detectable change"
    return f"{change:+.2f} ({low:+.2f} to {high:+.2f}), {word}"
