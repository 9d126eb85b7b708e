"""Tune on one repository in three ways, and test on another. By default these are the installed sympy and pandas."""

import argparse
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

from eval_harness import run_study

UNTUNED = {"train.steps": 0}
SEEDS = {"sweep.seed": [0, 1, 2]}
STUDY = {
    "task": {"context_length": 768},
    "model": {"pretrained": "HuggingFaceTB/SmolLM2-135M", "lora": 8, "dtype": "bfloat16"},
    "train": {"steps": 80, "context_length": 512, "precision": "bf16"},
    "eval": {"examples": 256, "distances": 384},
    "variants": {
        "base": UNTUNED,
        "near": {"train.rows": "near", "train.loss": "answers"} | SEEDS,
        "answers": {"train.loss": "answers"} | SEEDS,
        "distill": {"train.loss": "distill"} | SEEDS,
        "base-alone": UNTUNED | {"task.isolated": True},
    },
}


def copy_of(package: str, scratch: str) -> str:
    """Git ignores the usual virtual environment, so a package is not read where it is installed."""
    return str(shutil.copytree(Path(find_spec(package).origin).parent, Path(scratch, package)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trained")
    parser.add_argument("--tested")
    parser.add_argument("--out", default="results/repo-repair")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tested, trained = options.tested or copy_of("pandas", scratch), options.trained or copy_of("sympy", scratch)
        results = run_study(STUDY, {"task.repo": tested, "train.data": trained}, out=options.out)
    print(results.summary[["run", "mean", "ci_low", "ci_high", "floor", "plain_loss"]].to_string())


if __name__ == "__main__":
    main()
