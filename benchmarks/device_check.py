"""Everything that needs a GPU, within ten minutes: its tests, the benchmarks, and a slice of the paper's figure 2.

It writes a page of tables for the docs. Without a GPU it does the same at the CPU size. A part that fails or runs
out of time is reported as such, and the others go on.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from common import machine

from eval_harness import load_results
from eval_harness.commands.dry_run import duration
from eval_harness.studies.cost import estimate
from eval_harness.studies.plan import load_study

ROOT = Path(__file__).parents[1]
GPU = torch.cuda.is_available()
SLICE = ["paper-encodings", "sweep.seed=[0]", "train.compile=false", *([] if GPU else ["size=cpu"])]
SLICE_TESTS = ["eval.distances=1,10,20,30,60,120", f"eval.examples={128 if GPU else 8}"]


def python(*arguments: object, seconds: float) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=seconds, check=True).stdout


def tests(seconds: float) -> str:
    folders = ("tests/model", "tests/training", "tests/probes/test_probes_on_a_gpu.py")
    return python("-m", "pytest", "-q", "-k", "gpu", *folders, seconds=seconds).splitlines()[-1]


def training_steps(seconds: float) -> str:
    shape = ["paper", "--batch", 64] if GPU else ["small"]
    return python("benchmarks/train_step.py", *shape, "--rounds", 5, seconds=seconds).replace("\n|", "\n\n|", 1)


def probing(seconds: float) -> str:
    """This one needs distilgpt2, from the Hub or its cache."""
    size = [] if GPU else ["--examples", 1, "--context-length", 128, "--batch-sizes", 1]
    return python("benchmarks/probe_speed.py", *size, seconds=seconds)


def figure_2(seconds: float) -> str:
    """One seed of each encoding and task, for as many steps as fit in half of the time that is left."""
    deadline = time.monotonic() + seconds
    costs = estimate(load_study(SLICE[0], SLICE[1:]).runs, lambda done, total: None)
    steps = max(int((deadline - time.monotonic()) / 2 / sum(cost.step for cost in costs)), 2)
    with tempfile.TemporaryDirectory() as out:
        words = [*SLICE, *SLICE_TESTS, f"train.steps={steps}", "--jobs", 1, "--out", out]
        python("-m", "eval_harness", "run", *words, seconds=deadline - time.monotonic())
        results = load_results(out)
    last_loss = results.training.groupby("run")["loss"].last()
    whole = duration(sum(cost.seconds for cost in costs))
    lines = [
        f"{steps} steps of each. One seed of the whole study would take {whole}.\n",
        "| task | encoding | ms a step | last loss | token accuracy in the band | first token |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for run in results.summary.itertuples():
        scores = f"{last_loss[run.run]:.2f} | {run.in_band:.2f} | {run.first_token_in_band:.2f}"
        lines.append(f"| `{run.task}` | `{run.encoding}` | {run.ms_per_step:.1f} | {scores} |")
    return "\n".join(lines)


# Each part, and the share of the time that it may take. What it leaves goes to the last.
PARTS: dict[str, tuple[Callable[[float], str], float]] = {
    "Tests": (tests, 0.25),
    "Training steps": (training_steps, 0.15),
    "Probing": (probing, 0.15),
    "A slice of figure 2": (figure_2, 1.0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--out", type=Path, default=Path("results/device-check.md"))
    options = parser.parse_args()
    deadline, failed = time.monotonic() + 60 * options.minutes, False
    options.out.parent.mkdir(parents=True, exist_ok=True)
    page = [f"# Checked on {machine(torch.device('cuda' if GPU else 'cpu'))}"]
    for title, (part, share) in PARTS.items():
        started = time.monotonic()
        try:
            text = part(min(60 * options.minutes * share, deadline - started))
        except subprocess.TimeoutExpired:
            text, failed = "It ran out of time.", True
        except subprocess.CalledProcessError as error:
            text, failed = f"It failed:\n\n```\n{(error.stdout + error.stderr)[-2000:]}\n```", True
        page += [f"## {title} ({time.monotonic() - started:.0f} s)", text.strip()]
        print(*page[-2:], sep="\n\n", end="\n\n", flush=True)
        options.out.write_text("\n\n".join(page) + "\n", "utf-8")
    sys.exit(failed)


if __name__ == "__main__":
    main()
