"""The cost of a training step for each variant of a study. They take turns in one process, on one thread."""

import argparse
from collections.abc import Callable

import torch
from common import interleaved, machine

from distgen_hf.training.cpu import fast_cpu
from eval_harness.runtime.ranks import new_accelerator
from eval_harness.studies.execute import new_model, new_training
from eval_harness.studies.plan import load_study
from eval_harness.studies.schema import RunSettings


def stepper(settings: RunSettings) -> Callable[[], None]:
    return new_training(new_model(settings), settings, new_accelerator()).take_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    torch.set_num_threads(1)

    first_runs: dict[str, RunSettings] = {}
    for run in load_study(options.study, options.overrides).runs:
        first_runs.setdefault(run.variant, run.settings)
    with fast_cpu(new_accelerator().device):
        seconds = interleaved({name: stepper(settings) for name, settings in first_runs.items()}, options.rounds, 1)

    print(machine(new_accelerator().device))
    print("| variant | ms a step | over the fastest |\n|---|--:|--:|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken * 1e3:.0f} | {taken / min(seconds.values()):.1f}x |")


if __name__ == "__main__":
    main()
