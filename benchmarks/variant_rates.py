"""How often a probe calls an unchanged variant better or worse, in seeded simulations.

Every variant has the same chance on an example, and answers by a draw of its own. That chance differs between blocks
and between examples. With `luck`, each variant also does better or worse on each example and block, by chance.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from scipy.special import expit

from eval_harness.analysis.comparison import difference

BLOCK, DISTANCES = 8, 6


def has_false_alarm(rng: np.random.Generator, variants: int, examples: int, level: float, luck: float) -> bool:
    example = np.repeat(np.arange(examples), DISTANCES)
    block = example // BLOCK
    shared = level + rng.normal(0, 1, examples)[example] + rng.normal(0, 0.5, examples)[block]

    def answers() -> np.ndarray:
        own = rng.normal(0, luck, examples)[example] + rng.normal(0, luck / 2, examples)[block]
        return rng.random(len(example)) < expit(shared + own)

    base = pd.DataFrame({"example": example, "block_a": block, "context_id_a": example, "context_id_b": example})
    base["exact_match_a"] = answers()
    found = (difference(base.assign(exact_match_b=answers()), family=variants) for _ in range(variants))
    return any(not each["ci_low"] <= 0 <= each["ci_high"] for each in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials, rng, rates = parser.parse_args().trials, np.random.default_rng(0), []
    for setting in itertools.product((1, 3, 8), (32, 64), (0.0, 2.0), (0.0, 1.0)):
        rates.append(np.mean([has_false_alarm(rng, *setting) for _ in range(trials)]))
        print("{} variants, {} examples, level {}, luck {}:".format(*setting), f"{rates[-1]:.1%}", flush=True)
    print(f"Over all settings {np.mean(rates):.1%}, and in the worst {max(rates):.1%}.")


if __name__ == "__main__":
    main()
