"""The time of `distgen audit` for one long record, and of `distgen probe --data` with and without shared prefills."""

import argparse
import functools
import json
import tempfile
from pathlib import Path
from unittest import mock

import torch
from common import machine, timed
from transformers import AutoModelForCausalLM, AutoTokenizer

from eval_harness import audit, probe
from eval_harness.probing.rows.layouts import records as record_layouts
from eval_harness.text.rows import Context

EXAMPLES = Path(__file__).parents[1] / "examples" / "records.jsonl"
SENTENCES = {
    "capitals": "The mill grinds corn. ",
    "lower case": "the mill grinds corn. ",
    "no stops": "the mill grinds corn ",
    "Chinese": "\u6cb3\u8fb9\u6709\u4e00\u5ea7\u78e8\u574a\u3002",
}


def time_audits(tokenizer: object) -> None:
    """Among the example records, so that the audit plans its probe too."""
    for name, sentence in SENTENCES.items():
        seconds = []
        for size in (250_000, 1_000_000):
            half = sentence * (size // 2 // len(sentence) - 1)
            record = {"context": f"{half}4417 {half}", "question": "Which number?", "answer": "4417"}
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "long.jsonl")).write_text(EXAMPLES.read_text() + json.dumps(record))
                seconds.append(timed(functools.partial(audit, path, tokenizer=tokenizer, progress=False)))
        print(f"audit, {name}: {seconds[0]:.1f} s for 250,000 characters, {seconds[1]:.1f} s for 1,000,000")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--examples", type=int, default=6)
    options = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    print(machine(model.device))
    time_audits(tokenizer)

    settings = {"context_length": 1024, "distances": "100-800:100", "examples": options.examples, "progress": False}
    settings["layout"] = "scattered"
    found = []

    def run() -> None:
        found.append(probe(model, tokenizer=tokenizer, data=EXAMPLES, **settings).items)

    shared = timed(run)
    with mock.patch.object(record_layouts, "Context", lambda *fields, shares_start: Context(*fields)):
        apart = timed(run)
    gap = (found[0]["logprob"] - found[1]["logprob"]).abs().max()
    print(f"probe --data: {shared:.1f} s, and {apart:.1f} s with a pass for each row: {apart / shared:.2f}x")
    print(f"largest difference in logprob {gap:.1e}")


if __name__ == "__main__":
    main()
