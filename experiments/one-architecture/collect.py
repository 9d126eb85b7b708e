"""Print one table of scores from the result folders that run.sh makes."""

import sys
from pathlib import Path

import pandas as pd

from eval_harness import load_results

COLUMNS = ["task", "variant", "seed", "distance", "n", "score", "trained"]
FLIP_FLOP_TESTS = {0.1: ", dense", 0.8: "", 0.98: ", sparse"}  # by their share of ignores


def scores(folder: Path) -> pd.DataFrame:
    """`trained` is a run's exact match on its last training rows."""
    stored = load_results(folder)
    rows = stored.results
    return rows.assign(
        task=folder.name + (rows["task.ignores"].astype(float).map(FLIP_FLOP_TESTS) if "task.ignores" in rows else ""),
        score=rows.get("first_token", rows["exact_match"]),
        trained=rows["run"].map(stored.training.groupby("run")["exact_match"].last()),
    )[COLUMNS]


if __name__ == "__main__":
    pd.concat(scores(Path(folder)) for folder in sys.argv[1:]).to_csv(sys.stdout, index=False)
