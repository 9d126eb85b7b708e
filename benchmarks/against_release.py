"""`tune` and `probe --data` beside an earlier commit, on the same rows. Both sides run at once, on one thread each.

    git worktree add /tmp/earlier e8c69f1
    python benchmarks/against_release.py /tmp/earlier xquad.en.json

That commit has only the scattered layout. Times are of the processor, so that a busy machine matters less.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M"


def race(checkouts: dict[Path, list[str]], words: list[str], out: Path) -> list[float]:
    """Run the command in each checkout, with its own extra words, and give the seconds of each."""
    started = []
    for number, (checkout, own) in enumerate(checkouts.items()):
        command = [sys.executable, "-m", "eval_harness", *words, *own, "--quiet", "--out", str(out / str(number))]
        started.append(subprocess.Popen(command, cwd=checkout, env=os.environ | {"OMP_NUM_THREADS": "1"}))
    usages = [os.wait4(process.pid, 0)[2] for process in started]
    return [usage.ru_utime + usage.ru_stime for usage in usages]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=Path, help="a checkout")
    parser.add_argument("records", type=Path)
    parser.add_argument("--examples", type=int, default=16)
    parser.add_argument("--out", type=Path, default=Path("results/against-release"))
    given = parser.parse_args()
    here, out, examples = Path(__file__).parents[1], given.out.absolute(), given.examples
    probing = ["probe", MODEL, "--data", str(given.records.absolute()), "--context-length", "512", "--examples", "8"]
    races = {
        "probe": (probing, ["--layout", "scattered"]),
        "tune": (["tune", MODEL, f"eval.examples={examples}"], ["task.layout=scattered"]),
    }
    for name, (words, same_rows) in races.items():
        earlier, now = race({given.earlier: [], here: same_rows}, words, out / name)
        print(f"{name}: {earlier:.0f} s before and {now:.0f} s now, {earlier / now:.2f}x", flush=True)


if __name__ == "__main__":
    main()
