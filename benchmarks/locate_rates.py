"""How often `locate` finds an edge, and how closely, on simulated curves over 131,072 tokens.

Half of an answer's luck is its example's or its block's, and so is the same at every point.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from eval_harness.analysis.edge import Question, Search, judge

SEARCH, BLOCK = Search(42, 131_000), 8
# Each gives the score at a share of the range, given a random place in it.
Curve = Callable[[float, float], float]
EDGES: dict[str, Curve] = {
    f"edge, {high:.2f} to {low:.2f}": lambda at, place, high=high, low=low: high if at < place else low
    for high, low in [(1, 0), (0.95, 0.2), (0.7, 0.05), (0.9, 0.5)]
}
FLAT: dict[str, Curve] = {
    f"flat at {level:.2f}": lambda at, place, level=level: level for level in (0.05, 0.2, 0.5, 0.8, 0.95, 1)
}
OTHERS: dict[str, Curve] = {
    "straight, 0.95 to 0.20": lambda at, place: 0.95 - 0.75 * at,
    "a dip to 0.20, over a third": lambda at, place: 0.2 if 0 < at - 0.6 * place < 1 / 3 else 0.95,
    "a smooth dip to 0.20": lambda at, place: 0.2 + 0.75 * (2 * at - 1) ** 2,
}


def trial(rng: np.random.Generator, curve: Curve, search: Search = SEARCH) -> dict[str, Any]:
    place, span = rng.uniform(0.02, 0.98), search.high - search.low
    of_blocks = rng.normal(size=search.turns // BLOCK + 1).repeat(BLOCK)[: search.turns]
    shared = 0.1**0.5 * of_blocks + 0.4**0.5 * rng.normal(size=search.turns)
    answers: dict[Question, bool] = {}
    while unasked := [question for question in search.steps(answers)[-1] if question not in answers]:
        for question in unasked:
            luck = shared[question.turn] + 0.5**0.5 * rng.normal()
            answers[question] = bool(luck < ndtri(curve((question.point - search.low) / span, place)))
    found, true_edge = judge(search.low, search.high, answers), search.low + place * span
    is_edge = found["verdict"] == "edge"
    return {
        "shape": found["shape"],
        "rows": len(answers),
        "edge": is_edge,
        "within 3%": is_edge and abs(found["edge"] - true_edge) <= 0.03 * span,
        "in its interval": is_edge and found["edge_low"] <= true_edge <= found["edge_high"],
    }


def rates(curve: Curve, trials: int, seed: int = 0) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(trial(rng, curve) for _ in range(trials))
    shares = table[["edge", "within 3%", "in its interval"]].mean().to_dict()
    shapes = {shape: round(count / trials, 2) for shape, count in Counter(table["shape"]).most_common(3)}
    return shares | {"most rows": table["rows"].max(), "shapes": shapes}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    found = {name: rates(curve, given.trials, given.seed) for name, curve in (EDGES | FLAT | OTHERS).items()}
    print(pd.DataFrame(found).T.to_string())
