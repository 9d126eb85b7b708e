"""The score of each answer, and the totals of any set of them. Studies, probes and the metric all count here."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

IGNORED = -100
Z_95 = float(ndtri(0.975))
TOTALS = ["n", "exact_match", "ci_low", "ci_high", "token_accuracy", "logprob"]


def score_answers(guesses: ArrayLike, targets: ArrayLike, logprobs: ArrayLike | None = None) -> dict[str, list[Any]]:
    """Columns of items, from arrays of (items, tokens). Places where `targets` is `IGNORED` do not count."""
    scored = np.asarray(targets) != IGNORED
    right = (np.asarray(guesses) == np.asarray(targets)) & scored
    logprobs = np.full(scored.shape, math.nan) if logprobs is None else np.asarray(logprobs, dtype=np.float64)
    lowest = np.finfo(np.float32).min  # JSON has no infinity
    return {
        "exact_match": (right == scored).all(axis=1).tolist(),
        "logprob": logprobs.sum(axis=1, where=scored).clip(min=lowest).tolist(),
        "token_accuracy": (right.sum(axis=1) / scored.sum(axis=1)).tolist(),
        "answer_tokens": scored.sum(axis=1).tolist(),
    }


def totals(items: pd.DataFrame) -> dict[str, Any]:
    """The `TOTALS` of scored items, whose `context_id` says which of them share a context."""
    exact = items["exact_match"].astype(float)
    low, high = clustered_interval(exact, items["context_id"])
    found = {
        "n": len(items),
        "exact_match": float(exact.mean()),
        "ci_low": low,
        "ci_high": high,
        "token_accuracy": _over_tokens(items, "token_accuracy"),
        "logprob": float(items["logprob"].mean(skipna=False)),
    }
    if "first_token" in items:  # of a stream task
        found["first_token"] = float(items["first_token"].mean())
        found["induction_accuracy"] = _over_tokens(items, "induction_accuracy")
    return found


def tabulate(items: pd.DataFrame, axis: str = "distance") -> list[dict[str, Any]]:
    """A row of totals for each distance, or length, in order."""
    return [{axis: int(point), **totals(group)} for point, group in items.groupby(axis)]


def _over_tokens(items: pd.DataFrame, share: str) -> float:
    """Over all tokens where the items count theirs, as a task's do. A probe's answers weigh the same."""
    if "answer_tokens" not in items:
        return float(items[share].mean())
    right = (items[share] * items["answer_tokens"]).round()
    return float(right.sum() / items["answer_tokens"].sum())


def wilson(rate: float, n: float) -> tuple[float, float]:
    """The 95% Wilson interval. `n` may be an effective size, which is why scipy's exact counts do not serve."""
    spread = Z_95**2 / n
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4) / (1 + spread)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)


def clustered_interval(values: pd.Series, clusters: pd.Series) -> tuple[float, float]:
    """A Wilson interval at the effective sample size: items that share a context are not independent.

    The size is p(1 - p) over the cluster-robust variance of the mean, and never more than the number of items.
    Where all items agree, nothing shows how alike a cluster's are, so each cluster counts as one.
    """
    n, count, rate = len(values), clusters.nunique(), float(values.mean())
    if count in (1, n) or rate in (0, 1):
        return wilson(rate, count)
    residuals = (values - rate).groupby(clusters).sum()
    variance = (residuals**2).sum() * count / (count - 1) / n**2
    return wilson(rate, min(rate * (1 - rate) / variance, n) if variance > 0 else n)
