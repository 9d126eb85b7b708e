"""How often `distgen explain` names the planted cause, and how often a false one, for scripted models on its own rows.

A model's chance of being right is a product of one factor for each fault that a row sets off. It sees only the row: its
decoys, the tokens before its query, and its distance. Of the luck in an answer, a fifth of the variance belongs to the
example, a fifth to its context, and a tenth to its block.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri

from eval_harness.analysis.ladder import (
    budget,
    cost_of_decoys,
    largest_cause,
    may_be_due_to_a_floor,
    may_be_due_to_the_start,
)
from eval_harness.backends.backend import Backend
from eval_harness.commands.explain import explanation_variants
from eval_harness.probing.plan import plan_curves
from eval_harness.probing.rows.layouts.layout import sourced_rows
from eval_harness.probing.variants import Arm

CAUSES, CONTEXT = ("task", "competition", "length", "distance", "interaction"), 1024
LEVELS = (1.0, 0.98)  # without any fault
MIXTURE = {"task": 0.9, "competition": 0.7, "distance": 0.8, "interaction": 0.7}


def rows_of(tokenizer: Any, examples: int) -> pd.DataFrame:
    variants = explanation_variants({"context_length": CONTEXT, "examples": examples}, heads=False)
    reader = Backend("scripted", "", Backend.Options(tokenizer=tokenizer), torch.device("cpu"))
    return pd.DataFrame(
        {"condition": curve.planned.condition, "example": branch.example, "context_id": branch.example}
        | {"block": context.block, "distance": branch.distance, "logprob": 0.0, "token_accuracy": 0.0}
        | {"context": f"{curve.planned.condition} {context.number}"}
        | {"decoys": context.visible(branch) - 1, "tokens": branch.cut}
        for curve in plan_curves([Arm(variant, reader, reader) for variant in variants], [examples], None)
        for context, branch in sourced_rows(curve.contexts)
    )


def chances(rows: pd.DataFrame, faults: Mapping[str, float], level: float) -> np.ndarray:
    sets_off = {"task": True, "competition": rows["decoys"] > 0, "length": rows["tokens"] > CONTEXT // 2}
    sets_off["distance"] = rows["distance"] > CONTEXT // 2
    sets_off["interaction"] = sets_off["distance"] & sets_off["competition"]
    chance = np.full(len(rows), level)
    for cause, factor in faults.items():
        chance *= np.where(sets_off[cause], factor, 1)
    return chance


def trial(rng: np.random.Generator, rows: pd.DataFrame, chance: np.ndarray) -> dict[str, pd.DataFrame]:
    luck = 0.5**0.5 * rng.normal(size=len(rows))
    for column, share in {"example": 0.2, "context": 0.2, "block": 0.1}.items():
        codes, values = pd.factorize(rows[column])
        luck += share**0.5 * rng.normal(size=len(values))[codes]
    return dict(list(rows.assign(exact_match=luck < ndtri(chance)).groupby("condition")))


def named(rng: np.random.Generator, rows: pd.DataFrame, faults: Mapping[str, float], level: float) -> str:
    rungs = trial(rng, rows, chances(rows, faults, level))
    losses = pd.DataFrame(budget(rungs))
    scores = {name: items["exact_match"].mean() for name, items in rungs.items()}
    cause = largest_cause(losses, scores)
    return "unclear" if may_be_due_to_the_start(losses, cause) or may_be_due_to_a_floor(scores, cause) else cause


def covered(rng: np.random.Generator, rows: pd.DataFrame, faults: Mapping[str, float]) -> np.ndarray:
    """Whether each cause's interval holds its true loss."""
    chance = chances(rows, faults, 1.0)
    means = pd.Series(chance).groupby(rows["condition"]).mean()
    alone = means["alone_long"] - means["alone_far"]
    losses = [*-np.diff([1, *means[["alone", "decoys", "long"]]]), alone, means["long"] - means["far"] - alone]
    losses, found = np.array(losses), pd.DataFrame(budget(trial(rng, rows, chance)))
    return ((found["ci_low"] <= losses + 1e-9) & (losses - 1e-9 <= found["ci_high"])).to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--examples", type=int, default=64)
    parser.add_argument("--trials", type=int, default=200)
    options = parser.parse_args()
    rng, rows, trials = np.random.default_rng(0), rows_of(options.tokenizer, options.examples), range(options.trials)
    planted = [("none", 1.0), *((cause, factor) for factor in (0.6, 0.75) for cause in CAUSES)]
    for level in LEVELS:
        for cause, factor in planted:
            faults = {} if cause == "none" else {cause: factor}
            names = pd.Series([named(rng, rows, faults, level) for _ in trials])
            right, false = (names == cause).mean(), (~names.isin([cause, "none", "unclear"])).mean()
            print(f"level {level}, {cause} x {factor}: right {right:.1%}, false {false:.1%}", flush=True)
    coverage = np.mean([covered(rng, rows, MIXTURE) for _ in trials], axis=0)
    print("a mixture's intervals hold:", ", ".join(f"{c} {s:.1%}" for c, s in zip(CAUSES, coverage, strict=True)))
    orders = [cost_of_decoys(trial(rng, rows, chances(rows, {"competition": 0.6}, 1.0))) for _ in trials]
    alarms = [not order["ci_low"] <= 0 <= order["ci_high"] for order in orders]
    print(f"decoys that cost the same near and far are said to differ in {np.mean(alarms):.1%}")


if __name__ == "__main__":
    main()
