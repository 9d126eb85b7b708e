"""Why a model misses: the same examples under conditions that each make one change, and what each change loses."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from ..storage.columns import LABELS
from ..storage.manifests import ProbeManifest
from .comparison import difference, slope_difference
from .pairing import Paired
from .probes import SCORED, items_of_curve
from .scores import totals


class Condition(NamedTuple):
    name: str
    words: str
    is_short: bool = False  # the row lacks the filler before its facts
    is_alone: bool = False  # filler stands in for the decoys
    is_far: bool = False


ALONE = Condition("alone", "a short row, with the source alone and near", is_short=True, is_alone=True)
DECOYS = Condition("decoys", "the same, among decoys", is_short=True)
LONG = Condition("long", "the full context length, with the source still near")
FAR = Condition("far", "the source far", is_far=True)
ALONE_FAR = Condition("alone_far", "the source far, and alone", is_alone=True, is_far=True)
CONDITIONS = (ALONE, DECOYS, LONG, FAR, ALONE_FAR)
STEPS = {"competition": (ALONE, DECOYS), "length": (DECOYS, LONG), "distance": (LONG, FAR)}  # after that of the task
# Any miss at all puts the task's loss above 0. A model that is right 19 times in 20 can do the task.
TASK_TOLERANCE = 0.05
BUDGET_COLUMNS = ["cause", "loss", "ci_low", "ci_high"]
ORDER_COLUMNS = ["n", "competition_near", "competition_far", "change", "ci_low", "ci_high"]
Rungs = Mapping[str, pd.DataFrame]  # one curve's items that have a source, by their condition


def tabulate_ladder(manifest: ProbeManifest, items: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the budget and the test of its order, for each curve whose conditions are all complete."""
    ladders: dict[tuple[Any, ...], dict[str, pd.DataFrame]] = {}
    for curve in manifest.curves:
        own = items_of_curve(items, curve)
        if own["status"].isin(SCORED).sum() == curve.rows:
            rungs = ladders.setdefault((curve.model, curve.probe, curve.context_length), {})
            rungs[str(curve.condition)] = own[~own["control"]].sort_values(["example", "distance"])
    budgets, orders = [], []
    for key, rungs in ladders.items():
        if len(rungs) == len(CONDITIONS):
            labels = dict(zip(LABELS, key, strict=True))
            budgets += [labels | row for row in budget(rungs)]
            orders.append(labels | order_effect(rungs))
    return (
        pd.DataFrame(budgets, columns=[*LABELS, *BUDGET_COLUMNS]),
        pd.DataFrame(orders, columns=[*LABELS, *ORDER_COLUMNS]),
    )


def budget(rungs: Rungs) -> list[dict[str, Any]]:
    """Give each cause's loss. They add up to 1 minus the far score, and one that is negative is a gain."""
    alone = totals(rungs[ALONE.name])
    rows = [("task", 1 - alone["exact_match"], 1 - alone["ci_high"], 1 - alone["ci_low"])]
    for cause, (before, after) in STEPS.items():
        lost = difference(_paired(rungs[after.name], rungs[before.name]))
        rows.append((cause, lost["difference"], lost["ci_low"], lost["ci_high"]))
    return [dict(zip(BUDGET_COLUMNS, row, strict=True)) for row in rows]


def detectable(losses: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of one curve's budget whose loss is detectable, the largest first."""
    least = losses["cause"].map(lambda cause: TASK_TOLERANCE if cause == "task" else 0)
    return losses[losses["ci_low"] > least].sort_values("loss", ascending=False, kind="stable")


def largest_cause(losses: pd.DataFrame) -> str:
    return next(iter(detectable(losses)["cause"]), "none")


def named_cause(losses: pd.DataFrame, *, may_be_cut: bool) -> str:
    """A server that cuts prompts takes the source from long rows, which would pass for any cause but competition."""
    cause = largest_cause(losses)
    loses_little = cause == "none" and losses["loss"].sum() <= TASK_TOLERANCE
    return "unclear" if may_be_cut and cause != "competition" and not loses_little else cause


def order_effect(rungs: Rungs) -> dict[str, Any]:
    """Set what decoys cost in a short row against what they cost far back. If those differ, the order matters."""
    far = _paired(rungs[FAR.name], rungs[ALONE_FAR.name], on=("example", "distance"))
    near = _paired(rungs[DECOYS.name], rungs[ALONE.name])
    near = near[near["example"].isin(far["example"])]
    slope = _between(near, far)
    costs = (difference(side)["difference"] for side in (near, far))
    values = len(near), *costs, slope["slope_change"], slope["slope_low"], slope["slope_high"]
    return dict(zip(ORDER_COLUMNS, values, strict=True))


def loss_changes(pairs: Sequence[Paired]) -> pd.DataFrame:
    """Give B's loss minus A's for each cause, from the paired curves of two explanations. Otherwise it is empty."""
    ladders: dict[tuple[Any, ...], dict[str, pd.DataFrame]] = {}
    for pair in pairs:
        if "condition" in pair.labels:
            key = pair.a, pair.b, pair.labels["probe"], pair.labels["context_length"]
            ladders.setdefault(key, {})[pair.labels["condition"]] = pair.items
    rows: list[tuple[Any, ...]] = []
    for key, rungs in ladders.items():
        gain = difference(rungs[ALONE.name])
        losses = 1 - gain["a_score"], 1 - gain["b_score"]
        rows.append((*key, "task", *losses, 0 - gain["difference"], -gain["ci_high"], -gain["ci_low"]))
        for cause, (before, after) in STEPS.items():
            rows.append((*key, cause, *_between(rungs[after.name], rungs[before.name]).values()))
    columns = ["a", "b", "probe", "context_length", "cause", "a_loss", "b_loss", "change", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=columns)


def _paired(a: pd.DataFrame, b: pd.DataFrame, on: Sequence[str] = ("example",)) -> pd.DataFrame:
    return a.merge(b, on=list(on), suffixes=("_a", "_b"))


def _between(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, Any]:
    """Take the second set of paired items minus the first, as `slope_difference` takes far minus near."""
    return slope_difference(pd.concat([first.assign(distance=0), second.assign(distance=1)], ignore_index=True))
