"""The training of `tune` with no settings, beside that of an earlier commit. Both run at once, on one thread each.

git worktree add /tmp/earlier c38e345
python benchmarks/tune_speed.py /tmp/earlier
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from eval_harness import load_results

MODEL = "HuggingFaceTB/SmolLM2-135M"
TEST = ["task.probe=code", "eval.distances=160"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=Path, help="a checkout")
    parser.add_argument("--context-length", default="384")
    parser.add_argument("--out", type=Path, default=Path("results/tune-speed"))
    given = parser.parse_args()
    checkouts, out = {"earlier": given.earlier, "now": Path(__file__).parents[1]}, given.out.absolute()
    command = [sys.executable, "-m", "eval_harness", "tune", MODEL, *TEST, "--context-length", given.context_length]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    started = [
        subprocess.Popen(
            [*command, "--quiet", "--out", out / name], cwd=path, env=one_thread, stdout=subprocess.DEVNULL
        )
        for name, path in checkouts.items()
    ]
    for process in started:
        process.wait()

    print("| commit | seconds of training | before | after | loss on plain text |\n|---|--:|--:|--:|--:|")
    for name in checkouts:
        tuned = load_results(out / name)
        (before, after), row = tuned.meta.plain_loss, tuned.summary.iloc[0]
        scores = f"{row['a_score']:.2f} | {row['b_score']:.2f} | {after / before - 1:+.1%}"
        print(f"| {name} | {tuned.meta.training['seconds']:.0f} | {scores} |")


if __name__ == "__main__":
    main()
