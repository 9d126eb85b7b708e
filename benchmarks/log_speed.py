"""Time and memory of `distgen audit` on an agent's log, as a user runs it: in a process of its own, with its imports.

The log is made up. An agent reads files of Python's standard library, and names their paths and identifiers again.
"""

import argparse
import itertools
import json
import os
import random
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SHAPES = ("conversations", "events", "requests", "short-events")
STEPS = 20  # calls in a conversation


def messages(rng: random.Random, lines_read: int) -> Iterator[dict[str, Any]]:
    paths = sorted(Path(sysconfig.get_paths()["stdlib"]).glob("*.py"))
    files = {f"/work/lib/{path.name}": path.read_text("utf-8").splitlines() for path in paths}
    names = ["max_rows"]
    for step in itertools.count():
        path, call_id = rng.choice(list(files)), f"call_{rng.getrandbits(96):024x}"
        start = rng.randrange(len(files[path]) + 1)
        shown = "\n".join(files[path][start : start + rng.randint(1, lines_read)])
        call = {"id": call_id, "function": {"name": "read", "arguments": json.dumps({"path": path, "line": start})}}
        if step % STEPS == 0:
            yield {"role": "user", "content": f"Look into ticket T-{step:07}."}
        yield {
            "role": "assistant",
            "content": f"Next is {' and '.join(rng.choices(names, k=3))}.",
            "tool_calls": [call],
        }
        yield {"role": "tool", "tool_call_id": call_id, "content": shown}
        names = [*names, *re.findall(r"\w+_\w+", shown)][-300:]


def lines(shape: str) -> Iterator[dict[str, Any]]:
    stream = messages(random.Random(0), lines_read=2 if shape == "short-events" else 150)
    if shape.endswith("events"):
        yield from ({"type": "turn", "message": message} for message in stream)
    while conversation := list(itertools.islice(stream, 2 * STEPS + 1)):
        ends = range(1, len(conversation) + 1, 2) if shape == "requests" else [len(conversation)]
        yield from ({"messages": conversation[:end]} for end in ends)


def write_log(path: Path, shape: str, megabytes: float) -> None:
    with path.open("w", encoding="utf-8") as file:
        size = 0
        for line in lines(shape):
            if (size := size + file.write(json.dumps(line) + "\n")) >= megabytes * 1e6:
                return


def run(words: list[str], expected_status: int = 0) -> str:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != expected_status:
        raise SystemExit(f"{' '.join(words)} ended with the status {os.waitstatus_to_exitcode(status)}.")
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"{wall:5.1f} s, {cpu:5.1f} s of CPU, peak {peak:4.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--megabytes", nargs="+", type=float, default=[0.1, 10, 100], help="The least shows the start.")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, {options.tokenizer}")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        audit = ["-m", "eval_harness", "audit", str(log), "--tokenizer", options.tokenizer, "--quiet", "--out"]
        for shape, megabytes in itertools.product(options.shapes, options.megabytes):
            write_log(log, shape, megabytes)
            cost = run([*audit, str(out := Path(folder, f"{shape}-{megabytes}"))])
            found = json.loads((out / "manifest.json").read_text("utf-8"))
            share = found["sampled_characters"] / found["characters"]
            print(f"{shape:13} {megabytes:5g} MB: {cost}, {share:.0%} of it measured")
        content = log.read_bytes()
        with log.open("ab") as file:
            file.writelines(itertools.repeat(content, 2**30 // len(content)))
        print(f"past the limit, refused: {run([*audit, str(Path(folder, 'refused'))], expected_status=2)}")


if __name__ == "__main__":
    main()
