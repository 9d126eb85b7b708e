"""How often a probe's verdict, its intervals and the gate are wrong, on simulated scores in each layout.

An item is right if a normal draw lies below a threshold. With effects, a fifth of that draw's variance belongs to its
example and a fifth to its context. In the block layout, eight examples share a context at each distance, and another
tenth belongs to their block. In the scattered one, an example's distances are spread over two contexts.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from eval_harness.analysis.comparison import difference, slope_difference
from eval_harness.analysis.gate import open_points
from eval_harness.analysis.pairing import Paired
from eval_harness.analysis.scores import totals
from eval_harness.analysis.verdict import judge

LEVELS, DISTANCES, EXAMPLES, BLOCK = (0.5, 0.9, 0.98), (4, 8, 32), (16, 32, 64, 128), 8
INTERVALS = ("the level", "one distance", "a change in level", "a change at one distance", "a change in far minus near")


class Setting(NamedTuple):
    layout: str
    examples: int
    distances: int
    effects: bool

    def blocks(self) -> np.ndarray | None:
        return np.arange(self.examples) // BLOCK if self.layout == "block" else None

    def contexts(self) -> np.ndarray:
        """(examples, distances)"""
        if (blocks := self.blocks()) is not None:
            return blocks[:, None] * self.distances + np.arange(self.distances)
        place, group = np.divmod(np.arange(self.distances), 2)  # context t holds example t + j at its jth distance
        return 2 * ((np.arange(self.examples)[:, None] - place) % self.examples) + group

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        own, contexts = rng.normal(size=(self.examples, self.distances)), self.contexts()
        if not self.effects:
            return own
        shared = np.sqrt(0.2) * (rng.normal(size=(self.examples, 1)) + rng.normal(size=contexts.max() + 1)[contexts])
        if (blocks := self.blocks()) is None:
            return np.sqrt(0.6) * own + shared
        return np.sqrt(0.5) * own + shared + np.sqrt(0.1) * rng.normal(size=self.examples)[blocks, None]

    def items(self, scores: np.ndarray) -> pd.DataFrame:
        """With the columns that a curve's items have in this layout."""
        example, distance = np.divmod(np.arange(scores.size), self.distances)
        items = pd.DataFrame({"distance": distance, "example": example, "exact_match": scores.ravel()})
        if (blocks := self.blocks()) is None:
            return items.assign(context_id=self.contexts().ravel())
        return items.assign(context_id=example, block=blocks[example])


def shape_of(rng: np.random.Generator, setting: Setting, curve: np.ndarray | float) -> str:
    scores = setting.draws(rng) < ndtri(curve)
    return judge(scores.astype(float), range(setting.distances), setting.blocks())["shape"]


def two_models(
    rng: np.random.Generator, setting: Setting, a: float, b: np.ndarray | float, shared: float = 0.5
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A's items, and both models' side by side. `shared` is the part of their noise that they have in common."""
    common = np.sqrt(shared) * setting.draws(rng)
    first, second = (setting.items(common + np.sqrt(1 - shared) * setting.draws(rng) < ndtri(each)) for each in (a, b))
    return first, first.merge(second, on=["distance", "example"], suffixes=("_a", "_b"))


def passes(
    rng: np.random.Generator, setting: Setting, a: float, b: np.ndarray | float, shared: float, margin: float
) -> bool:
    return not open_points(Paired("A", "B", {}, two_models(rng, setting, a, b, shared)[1]), margin)


def print_gate(rng: np.random.Generator, layout: str, trials: range) -> None:
    """A curve of one distance is the gate's worst case, since every further one must pass too."""
    settings = [Setting(layout, examples, 1, effects) for examples in (32, 64, 160, 512) for effects in (False, True)]
    passed = {
        (setting, level, shared, margin): [passes(rng, setting, level, level - margin, shared, margin) for _ in trials]
        for setting, level, shared, margin in itertools.product(settings, LEVELS, (0.5, 1), (0.05, 0.2))
    }
    print_rates("a drop of the margin passes the gate", passed, max)
    for margin, shared in itertools.product((0.05, 0.1, 0.2), (1, 0.99)):
        for examples in range(8, 4000, 8) if shared == 1 else (64, 128, 256, 512, 1024, 2048):
            setting = Setting(layout, examples, 8, effects=True)
            if (
                np.mean([passes(rng, setting, 0.9, 0.9, shared, margin) for _ in range(1 if shared == 1 else 100)])
                >= 0.9
            ):
                print(f"margin {margin}, {shared:.0%} of the noise shared: passes with {examples} examples", flush=True)
                break


def covers(rng: np.random.Generator, setting: Setting, a: float, b: float) -> list[bool]:
    """Whether each of the `INTERVALS` holds the truth, for two flat curves."""
    first, pairs = two_models(rng, setting, a, b)
    first, step = first.assign(token_accuracy=0.0, logprob=0.0), setting.distances
    slope = slope_difference(pairs)
    return [
        *(row["ci_low"] <= a <= row["ci_high"] for row in (totals(first), totals(first[::step]))),
        *(row["ci_low"] <= b - a <= row["ci_high"] for row in (difference(pairs), difference(pairs[::step]))),
        slope["slope_low"] <= 0 <= slope["slope_high"],
    ]


def print_rates(name: str, results: dict[tuple, list], worst: Callable) -> None:
    rates = {setting: np.mean(found) for setting, found in results.items()}
    where = worst(rates, key=rates.get)
    worst_case = f"{rates[where]:.1%} of {len(results[where])}, at {where}"
    print(f"{name}: {np.mean(list(rates.values())):.1%} over {len(rates)} settings; at worst {worst_case}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400, help="for each setting, and half as many of its intervals")
    parser.add_argument("--layout", default="block")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    trials, layout = range(options.trials), options.layout
    settings = [Setting(layout, *each) for each in itertools.product(EXAMPLES, DISTANCES, (False, True))]
    cases = list(itertools.product(settings, LEVELS))

    print_gate(rng, layout, trials)
    shapes = {case: np.array([shape_of(rng, *case) for _ in trials]) for case in cases}
    for name, wrong in {"a drop": ["falls", "dips"], "any shape": ["falls", "dips", "rises"]}.items():
        print_rates(f"flat curves given {name}", {case: np.isin(found, wrong) for case, found in shapes.items()}, max)

    planted = {"falls": np.repeat([0.9, 0.5], 4), "rises": np.repeat([0.5, 0.9], 4)}
    planted["dips"] = np.repeat([0.9, 0.5, 0.9], [3, 2, 3])
    for (shape, curve), examples, effects in itertools.product(planted.items(), (32, 64), (False, True)):
        setting = Setting(layout, examples, len(curve), effects)
        print(f"{shape}, {setting}: found in {np.mean([shape_of(rng, setting, curve) == shape for _ in trials]):.1%}")

    gaps = [0, 0.2] * (options.trials // 4)
    coverage = {
        (setting, level): np.array([covers(rng, setting, level, level - gap) for gap in gaps])
        for setting, level in cases
    }
    for index, name in enumerate(INTERVALS):
        print_rates(f"coverage of {name}", {case: found[:, index] for case, found in coverage.items()}, min)


if __name__ == "__main__":
    main()
