"""Does fine-tuning on spread records close the gap between near and far, on real text?

XQuAD (Artetxe, Ruder and Yogatama, arXiv 1910.11856; CC BY-SA 4.0) is parted by whole articles. Each variant trains
on about the same number of tokens. Repeat the command to continue.
"""

import argparse
import json
from pathlib import Path

from eval_harness import run_study
from eval_harness.analysis.comparison import difference
from eval_harness.report.explanation import with_interval

NEAR, FAR = 32, 384
HELD_OUT_PART = 4  # one article in so many
RECIPE = {"steps": 60, "batch_size": 1, "learning_rate": 3e-4}


def study(folder: Path) -> dict:
    return {
        "task": {"data": str(folder / "test.json"), "context_length": 512, "shots": 0},
        "model": {"pretrained": "HuggingFaceTB/SmolLM2-135M", "lora": 8},
        "train": {"data": str(folder / "train.json"), "precision": "bf16"} | RECIPE,
        "eval": {"distances": [NEAR, FAR], "examples": 150},
        "variants": {
            "as-is": {"train.rows": "as_is", "train.steps": 150},
            "spread": {"train.rows": "spread"},
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="xquad.en.json")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("results/xquad"))
    options = parser.parse_args()

    articles = json.loads(options.file.read_text("utf-8"))["data"]
    options.out.mkdir(parents=True, exist_ok=True)
    for name, is_held_out in {"train.json": False, "test.json": True}.items():
        part = [each for number, each in enumerate(articles) if (number % HELD_OUT_PART == 0) == is_held_out]
        (options.out / name).write_text(json.dumps({"data": part}), "utf-8")

    results = run_study(study(options.out), options.overrides, out=options.out / "study")
    print("| run | near | far | far minus near | loss on plain text |\n|---|--:|--:|---|--:|")
    for run in results.summary.itertuples():
        items = results.items[results.items["run"] == run.run]
        near, far = (items[items["distance"] == distance] for distance in (NEAR, FAR))
        gap = difference(near.merge(far, on="example", suffixes=("_a", "_b")))
        scores = f"{gap['a_score']:.2f} | {gap['b_score']:.2f} | {with_interval(gap, 'difference', '+')}"
        print(f"| {run.run} | {scores} | {run.plain_loss:.3f} |")


if __name__ == "__main__":
    main()
