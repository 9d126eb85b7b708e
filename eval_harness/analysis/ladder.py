"""Why a model misses: the same examples under conditions that each make one change, and what each change loses.

                     short row      full length
                     near           near          far
    alone            alone          alone_long    alone_far
    among decoys     decoys         long          far

One more condition, `adjacent`, is as long as `alone`, and has the source just before the query.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ..storage.columns import LABELS
from ..storage.manifests import ProbeManifest
from .pairing import Paired
from .probes import FLOOR_CONDITION, SCORED, items_of_curve
from .scores import block_effect, totals
from .summary import LEARNED


class Condition(NamedTuple):
    name: str
    words: str
    is_short: bool = False  # the row lacks the filler before its facts
    is_alone: bool = False  # filler stands in for the decoys
    is_far: bool = False


ADJACENT = Condition("adjacent", "a short row, with the source alone and next to the query", is_alone=True)
ALONE = Condition("alone", "a short row, with the source alone and near", is_short=True, is_alone=True)
DECOYS = Condition("decoys", "a short row, with the source near and among decoys", is_short=True)
LONG = Condition("long", "the full context length, with the source near and among decoys")
FAR = Condition("far", "the full context length, with the source far and among decoys", is_far=True)
ALONE_LONG = Condition("alone_long", "the full context length, with the source alone and near", is_alone=True)
ALONE_FAR = Condition("alone_far", "the full context length, with the source alone and far", is_alone=True, is_far=True)
CONDITIONS = (ADJACENT, ALONE, DECOYS, LONG, FAR, ALONE_LONG, ALONE_FAR)

# Any miss at all puts the task's loss above 0. A model that is right 19 times in 20 can do the task.
TASK_TOLERANCE = 0.05
BUDGET_COLUMNS = ["cause", "loss", "ci_low", "ci_high"]
ORDER_COLUMNS = ["n", "competition_near", "competition_far", "change", "ci_low", "ci_high"]
CHANGE_COLUMNS = ["a", "b", "probe", "context_length", "cause", "a_loss", "b_loss", "change", "ci_low", "ci_high"]
Rungs = Mapping[str, pd.DataFrame]  # one curve's items that have a source, by their condition
Step = tuple[Condition, Condition]  # its loss is the score under the first minus the score under the second
Terms = list[tuple[int, pd.DataFrame]]  # sets of items, each with the sign that its mean score has in a sum


class Estimate(NamedTuple):
    value: float
    ci_low: float
    ci_high: float


def scores_the_floor(condition: str | None) -> bool:
    """Tell whether a curve under this condition has controls."""
    return condition in (None, FLOOR_CONDITION)


def tabulate_ladder(manifest: ProbeManifest, items: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the budget, and what decoys cost near and far, for each curve whose conditions are all complete."""
    ladders: dict[tuple[Any, ...], dict[str, pd.DataFrame]] = {}
    incomplete = set()
    for curve in manifest.curves:
        key, own = (curve.model, curve.probe, curve.context_length), items_of_curve(items, curve)
        ladders.setdefault(key, {})[str(curve.condition)] = own[~own["control"].astype(bool)]
        if own["status"].isin(SCORED).sum() < curve.rows:
            incomplete.add(key)
    budgets, orders = [], []
    for key, rungs in ladders.items():
        if key not in incomplete:
            labels = dict(zip(LABELS, key, strict=True))
            budgets += [labels | row for row in budget(rungs)]
            orders.append(labels | cost_of_decoys(rungs))
    return (
        pd.DataFrame(budgets, columns=[*LABELS, *BUDGET_COLUMNS]),
        pd.DataFrame(orders, columns=[*LABELS, *ORDER_COLUMNS]),
    )


def budget(rungs: Rungs) -> list[dict[str, Any]]:
    """Give each cause's loss. They add up to 1 minus the far score, and one that is negative is a gain."""
    best = totals(rungs[_easiest(rungs).name])
    losses = {"task": Estimate(1 - best["exact_match"], 1 - best["ci_high"], 1 - best["ci_low"])}
    losses |= {cause: _lost(rungs, steps) for cause, steps in _steps_of_causes(rungs).items()}
    return [dict(zip(BUDGET_COLUMNS, (cause, *loss), strict=True)) for cause, loss in losses.items()]


def _easiest(rungs: Rungs) -> Condition:
    """Give `adjacent` if a lone source is detectably lost between there and the near distance, and else `alone`."""
    falls_short_of_near = ADJACENT.name in rungs and _lost(rungs, [(ADJACENT, ALONE)]).ci_low > 0
    return ADJACENT if falls_short_of_near else ALONE


def _steps_of_causes(rungs: Rungs) -> dict[str, list[Step]]:
    """List the steps whose losses make up each cause. Together they lead from the easiest condition to `far`."""
    nearby = {"competition": [(ALONE, DECOYS)], "length": [(DECOYS, LONG)]}
    if ALONE_LONG.name not in rungs:  # a stored explanation of five conditions cannot tell the last two causes apart
        return nearby | {"distance": [(LONG, FAR)]}
    up_to_near = [(ADJACENT, ALONE)] if _easiest(rungs) is ADJACENT else []
    return nearby | {
        "distance": [*up_to_near, (ALONE_LONG, ALONE_FAR)],
        "interaction": [(LONG, FAR), (ALONE_FAR, ALONE_LONG)],
    }


def detectable(losses: pd.DataFrame, scores: Mapping[str, float]) -> pd.DataFrame:
    """Keep the rows of one curve's budget whose loss is detectable, the largest first.

    `scores` are the curve's under each condition. If any is good, then the model can do the task.
    """
    task_tolerance = math.inf if max(scores.values()) >= LEARNED else TASK_TOLERANCE
    least = losses["cause"].map(lambda cause: task_tolerance if cause == "task" else 0)
    return losses[losses["ci_low"] > least].sort_values("loss", ascending=False, kind="stable")


def largest_cause(losses: pd.DataFrame, scores: Mapping[str, float]) -> str:
    return next(iter(detectable(losses, scores)["cause"]), "none")


def may_be_due_to_cuts(losses: pd.DataFrame, cause: str) -> bool:
    """A server that cuts prompts takes the source from long rows, which would pass for any cause but competition."""
    loses_little = cause == "none" and losses["loss"].sum() <= TASK_TOLERANCE
    return cause != "competition" and not loses_little


def may_be_due_to_the_start(losses: pd.DataFrame, cause: str) -> bool:
    """A short row's source lies near the row's start, as a far one does. This tells whether the model misses both.

    It does if length is a detectable gain, of at least half of what the far source loses.
    """
    if cause not in ("distance", "interaction"):
        return False
    by_cause = losses.set_index("cause")
    return bool(by_cause["ci_high"]["length"] < 0 and -by_cause["loss"]["length"] >= by_cause["loss"][cause] / 2)


def may_be_due_to_a_floor(scores: Mapping[str, float], cause: str) -> bool:
    """A lone source that is missed at any distance has nothing to lose, which would pass for an interaction."""
    return cause == "interaction" and scores[ALONE_FAR.name] <= scores[FAR.name]


def cost_of_decoys(rungs: Rungs) -> dict[str, Any]:
    """Give what decoys cost near and far. The change from the one to the other is the interaction."""
    near = (ALONE_LONG, LONG) if ALONE_LONG.name in rungs else (ALONE, DECOYS)
    examples = rungs[ALONE_FAR.name]["example"].unique()
    shared = {name: items[items["example"].isin(examples)] for name, items in rungs.items()}
    costs = (_lost(shared, [step]).value for step in (near, (ALONE_FAR, FAR)))
    change = _lost(shared, [(ALONE_FAR, FAR), (near[1], near[0])])
    return dict(zip(ORDER_COLUMNS, (len(examples), *costs, *change), strict=True))


def loss_changes(pairs: Sequence[Paired]) -> pd.DataFrame:
    """Give B's loss minus A's for each cause, from the paired curves of two explanations. Otherwise it is empty."""
    ladders: dict[tuple[Any, ...], dict[str, pd.DataFrame]] = {}
    for pair in pairs:
        if "condition" in pair.labels:
            key = pair.a, pair.b, pair.labels["probe"], pair.labels["context_length"]
            ladders.setdefault(key, {})[pair.labels["condition"]] = pair.items
    rows = [(*key, *row) for key, paired in ladders.items() for row in _changes(paired)]
    return pd.DataFrame(rows, columns=CHANGE_COLUMNS)


def _changes(paired: Rungs) -> list[tuple[Any, ...]]:
    """Each side has the losses of its own budget."""
    a, b = (_terms_of_causes({name: _side(items, side) for name, items in paired.items()}) for side in "ab")
    rows = []
    for cause in a:
        losses = (_contrast(side[cause]).value + (cause == "task") for side in (a, b))  # The task's is taken from 1.
        name = "distance and interaction" if cause == "distance" and "interaction" not in a else cause
        rows.append((name, *losses, *_contrast([*b[cause], *((-sign, items) for sign, items in a[cause])])))
    return rows


def _side(paired: pd.DataFrame, side: str) -> pd.DataFrame:
    return paired.rename(columns=lambda name: name.removesuffix(f"_{side}"))


def _terms_of_causes(rungs: Rungs) -> dict[str, Terms]:
    of_steps = {cause: _terms(rungs, steps) for cause, steps in _steps_of_causes(rungs).items()}
    return {"task": [(-1, rungs[_easiest(rungs).name])]} | of_steps


def _terms(rungs: Rungs, steps: Sequence[Step]) -> Terms:
    return [term for before, after in steps for term in ((1, rungs[before.name]), (-1, rungs[after.name]))]


def _lost(rungs: Rungs, steps: Sequence[Step]) -> Estimate:
    return _contrast(_terms(rungs, steps))


def _contrast(terms: Terms) -> Estimate:
    """Sum the signed mean scores. The interval allows for items that share an example, a group or a block."""
    value, parts = 0.0, []
    for sign, items in terms:
        scores = items["exact_match"].astype(float)
        value += sign * scores.mean()
        parts.append(items.assign(residual=sign * (scores - scores.mean()) / len(items)))
    every = pd.concat(parts)
    by_cluster = every.groupby("context_id")["residual"].sum()
    freedom = len(by_cluster) - 1
    variance = (by_cluster**2).sum() * (freedom + 1) / freedom if freedom else 1.0
    variance += sum(1 / (len(items) + 2) ** 2 for _, items in terms)  # as if one more answer of each set had differed
    if "block" in every:
        variance *= block_effect(every["residual"], every["example"], every["block"])
    half_width = stdtrit(max(freedom, 1), 0.975) * np.sqrt(variance)
    most = math.ceil(len(terms) / 2)
    return Estimate(value, max(value - half_width, -most), min(value + half_width, most))
