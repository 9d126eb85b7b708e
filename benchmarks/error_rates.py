"""How often the verdict and the comparison are wrong, on simulated scores in a probe's own layout.

An item is right if a normal draw lies below a threshold. With effects, a fifth of that draw's variance belongs to its
example and a fifth to its context. Distances are spread over two contexts, as when they lie too close to share one.
"""

import argparse
import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtri

from eval_harness.metrics.comparison import difference
from eval_harness.metrics.verdict import judge

LEVELS, DISTANCES, EXAMPLES = (0.5, 0.9, 0.98), (4, 8, 32), (16, 32, 128)


def contexts_of(examples: int, distances: int) -> np.ndarray:
    """(examples, distances). In each group, context t holds example t + j at its jth distance."""
    place, group = np.divmod(np.arange(distances), 2)
    return 2 * ((np.arange(examples)[:, None] - place) % examples) + group


def draws(rng: np.random.Generator, examples: int, distances: int, effects: bool) -> np.ndarray:
    own = rng.normal(size=(examples, distances))
    shared = rng.normal(size=(examples, 1)) + rng.normal(size=2 * examples)[contexts_of(examples, distances)]
    return np.sqrt(0.6) * own + np.sqrt(0.2) * shared if effects else own


def called_a_drop(rng: np.random.Generator, curve: np.ndarray, examples: int, effects: bool) -> bool:
    scores = draws(rng, examples, len(curve), effects) < ndtri(curve)
    return judge(scores.astype(float), range(len(curve)))["verdict"] == "drop"


def covers(rng: np.random.Generator, a: float, b: float, examples: int, distances: int, effects: bool) -> list[bool]:
    """Whether the intervals of the whole curve and of one distance hold b - a. The models share half their noise."""
    common = draws(rng, examples, distances, effects)
    contexts = contexts_of(examples, distances).ravel()
    items = {"example": np.arange(examples).repeat(distances), "context_id_a": contexts, "context_id_b": contexts}
    for side, level in {"a": a, "b": b}.items():
        items[f"exact_match_{side}"] = (
            (common + draws(rng, examples, distances, effects)) / np.sqrt(2) < ndtri(level)
        ).ravel()
    table = pd.DataFrame(items)
    return [row["ci_low"] <= b - a <= row["ci_high"] for row in (difference(table), difference(table[::distances]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400, help="for each setting; a quarter of them for the largest")
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    alarms, coverage = {}, {}
    for setting in itertools.product(LEVELS, DISTANCES, EXAMPLES, (False, True)):
        level, distances, examples, effects = setting
        count = trials // 4 if distances * examples > 1000 else trials
        alarms[setting] = [called_a_drop(rng, np.full(distances, level), examples, effects) for _ in range(count)]
        for gap in (0, 0.2):
            coverage[*setting, gap] = [
                covers(rng, level, level - gap, examples, distances, effects) for _ in range(trials)
            ]

    def summary(name: str, results: dict[tuple, list], worst: Callable) -> None:
        rates = {setting: np.mean(found) for setting, found in results.items()}
        where = worst(rates, key=rates.get)
        pooled = np.mean(np.concatenate(list(results.values())))
        worst_case = f"{rates[where]:.1%} of {len(results[where])}, at {where}"
        print(f"{name}: {pooled:.1%} over {len(rates)} settings; at worst {worst_case}")

    summary("flat curves called a drop", alarms, max)
    for effects in (False, True):
        found = np.mean([called_a_drop(rng, np.repeat([0.9, 0.5], 4), 32, effects) for _ in range(trials)])
        print(f"a fall from 0.9 to 0.5 found, {'with' if effects else 'without'} effects: {found:.1%}")
    for index, name in enumerate(("a whole curve", "one distance")):
        summary(f"coverage for {name}", {key: np.array(found)[:, index] for key, found in coverage.items()}, min)


if __name__ == "__main__":
    main()
