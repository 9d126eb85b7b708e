"""Probe two instruction models in conversations, whole and cut to their last turns, and collect the answers.

The same command continues.
"""

import argparse
from pathlib import Path

import pandas as pd

from eval_harness import probe

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
ROWS = {"probe": ["tool_result", "instruction"], "context_length": 768, "distances": [176, 304, 440], "decoys": 3}
COMPACTOR = f"{Path(__file__).parents[2] / 'examples' / 'compact.py'}:keep_last_turns"
COLUMNS = ["model", "probe", "variant", "control", "distance", "turns_between", "example", "block", "exact_match"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="results/agents")
    out = parser.parse_args().out
    tables, variants = [], {"compacted": {"compact": COMPACTOR}}
    for model in MODELS:
        items = probe(model, variants=variants, examples=32, controls=8, out=out / Path(model).name, **ROWS).items
        tables.append(items.reindex(columns=[*COLUMNS, "mistake"]).astype({"exact_match": int, "control": int}))
    pd.concat(tables).astype({"distance": "Int64", "turns_between": "Int64"}).to_csv(out / "items.csv", index=False)


if __name__ == "__main__":
    main()
