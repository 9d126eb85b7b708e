"""Time and peak memory of whole commands as one size grows, each in a fresh process."""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time

from common import peak_megabytes

from distgen_hf import ENCODINGS
from eval_harness.cli import app

STUDY = "run delay-copy task.name=full_copy task.filler=blank --jobs 1"
TRAIN, TEST = (
    f"{STUDY} train.steps=50 eval.distances=20 eval.examples=8",
    f"{STUDY} train.steps=1 train.batch_size=1 eval.distances=20",
)
LONG = "eval.examples=1 train.context_length=64 task.context_length=16384"
PROBE = "probe HuggingFaceTB/SmolLM2-135M --examples 1"
DATASET = "dataset delay-copy task.name=full_copy task.filler=noise"
CASES = {
    "train": {
        f"50 steps, {encoding}, context {context}": f"{TRAIN} model.encoding={encoding} task.context_length={context}"
        for encoding in ("rope", "alibi")
        for context in (256, 2560)
    },
    "test": {f"test {count} examples": f"{TEST} eval.examples={count}" for count in (256, 25_600)},
    "long": {
        f"test {encoding}, context 16,384": f"{TEST} {LONG} model.encoding={encoding}"
        for encoding, kind in ENCODINGS.items()
        if not kind.pairs_keys
    },
    "probe": {
        "probe, context 512, 16 distances": f"{PROBE} --context-length 512 --distances 26-416:26",
        "probe, context 5120, 16 distances": f"{PROBE} --context-length 5120 --distances 300-4800:300",
    },
    "dataset": {"dataset, usual size": DATASET, "dataset, 10x": f"{DATASET} train.steps=30000 eval.examples=2560"},
}


def measure(command: str) -> None:
    from eval_harness import load_results

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        started = time.perf_counter()
        if app([*command.split(), "--out", f"{folder}/out", "--quiet"], standalone_mode=False):
            sys.exit(f"failed: {command}")
        seconds = time.perf_counter() - started
        if not command.startswith("dataset"):
            seconds = load_results(f"{folder}/out").manifest["seconds"]  # without imports, loading and figures
    print(f"{seconds:.1f} | {peak_megabytes():.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", choices=CASES, default="train")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure)
    print("| case | seconds | peak MB |\n|---|--:|--:|")
    for name, command in CASES[options.group].items():
        print(f"| {name} | ", end="", flush=True)
        subprocess.run([sys.executable, __file__, "--measure", command], check=True)


if __name__ == "__main__":
    main()
