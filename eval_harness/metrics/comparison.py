"""B minus A on paired items, with intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from .pairing import Paired

COLUMNS = ["n", "a_score", "b_score", "difference", "ci_low", "ci_high", "gained", "lost"]


def comparison_table(pairs: Sequence[Paired]) -> pd.DataFrame:
    """For each pair, a row for each distance, and one without a distance for the whole curve."""
    axis, rows = pairs[0].items.columns[0], []
    for pair in pairs:
        labels = {"a": pair.a, "b": pair.b, **pair.labels}
        rows += [labels | {axis: point} | difference(items) for point, items in pair.items.groupby(axis)]
        rows.append(labels | {axis: None} | difference(pair.items))
    return pd.DataFrame(rows).astype({axis: "Int64"})


def difference(items: pd.DataFrame) -> dict[str, Any]:
    """The `COLUMNS`. The interval is Bonett and Price's for paired proportions, at the effective sample size."""
    a, b = (items[f"exact_match_{side}"].to_numpy(float) for side in "ab")
    n, gained, lost = len(items), int((b > a).sum()), int((b < a).sum())
    clusterings = [pd.factorize(items[column])[0] for column in ("example", "context_id_a", "context_id_b")]
    effect = _design_effect(b - a, *clusterings)
    size = n / effect + 2
    up, down = (gained / effect + 1) / size, (lost / effect + 1) / size
    freedom = max(min(clusters.max() for clusters in clusterings), 1)
    half = stdtrit(freedom, 0.975) * math.sqrt((up + down - (up - down) ** 2) / size)
    interval = max(up - down - half, -1.0), min(up - down + half, 1.0)
    return dict(zip(COLUMNS, (n, a.mean(), b.mean(), (gained - lost) / n, *interval, gained, lost), strict=True))


def _design_effect(changes: np.ndarray, examples: np.ndarray, *contexts: np.ndarray) -> float:
    """How many times larger the mean's variance is than that of independent items, and at least 1.

    Items of one example are alike, and so are those of one context. Each adds its own excess, as in Cameron, Gelbach
    and Miller's two-way clustering. Where a context is just an example, it adds nothing more.
    """
    residuals = changes - changes.mean()
    if not (independent := (residuals**2).sum()):
        return 1.0

    def excess(clusters: np.ndarray) -> float:
        count = clusters.max() + 1
        return max((np.bincount(clusters, residuals) ** 2).sum() * count / max(count - 1, 1) / independent - 1, 0)

    others = [excess(clusters) for clusters in contexts if not np.array_equal(clusters, examples)]
    return 1 + excess(examples) + max(others, default=0)


def overall(table: pd.DataFrame) -> pd.DataFrame:
    """The rows for whole curves, with the word for each."""
    rows = table[table[axis_column(table)].isna()]
    words = np.select([rows["ci_low"] > 0, rows["ci_high"] < 0], ["better", "worse"], "no detectable difference")
    return rows.assign(verdict=words).reset_index(drop=True)


def axis_column(table: pd.DataFrame) -> str:
    return table.columns[-len(COLUMNS) - 1]
