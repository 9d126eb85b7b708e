"""Length tasks through the same studies, report, datasets and tests of saved models."""

import re

import pandas as pd
import pytest
import torch
from support import TINY
from transformers import AutoModelForCausalLM

from distgen_hf import get_task
from distgen_hf.tasks.task import IGNORED
from eval_harness import UsageError, evaluate_model, export_dataset, load_results, run_study, write_report
from eval_harness.studies.plan import load_study

STUDY = {
    "task": {"name": "bucket_sort"},
    "model": TINY["model"] | {"encoding": "sinusoidal"},
    "train": {"lengths": "1-4", "steps": 30, "batch_size": 8},
    "eval": {"lengths": [2, 4, 6, 9], "examples": 12},
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    sweep = {"task.name": ["bucket_sort", "even_pairs"], "model.positions": ["sequential", "randomized"]}
    return run_study(STUDY | {"sweep": sweep}, out=tmp_path_factory.mktemp("lengths"), jobs=1, progress=False)


def test_the_grid_shows_the_means_of_the_results(compared):
    means = compared.results.query("length > 4").groupby(["task", "positions"])["token_accuracy"].mean()
    accuracy, exact = load_results(compared.folder).content().grids
    assert [(row["task"], row["level"]) for row in accuracy.rows] == [
        ("even_pairs", "R"),
        ("bucket_sort", "CS"),
        ("mean", ""),
    ]
    for row in accuracy.rows[:2]:
        plain, randomized = means[row["task"], "sequential"], means[row["task"], "randomized"]
        cells = [cell.rstrip("*") for cell in row.values()][3:]
        assert cells == [
            f"{plain:.2f}",
            f"{randomized:.2f}",
            f"{randomized - plain:+.2f}",
            f"{max(plain, randomized):.2f}",
        ]
    assert list(exact.rows[0]) == list(accuracy.rows[0])
    assert {"length.png", "exact_match.png"} < {path.name for path in compared.folder.iterdir()}


def test_swept_positions_are_columns_and_other_lengths_are_other_rows(compared, tmp_path):
    changes = {"train.steps": 1, "train.lengths": "1-2", "sweep.model.positions": ["sequential", "randomized"]}
    other = run_study(STUDY | {"variants": {"mine": {}}}, changes, out=tmp_path, jobs=1, progress=False)
    (row,) = other.content().grids[0].rows
    assert {"mine, positions=sequential ", "mine, positions=randomized ", "mean gain"} < set(row)
    rows = compared.content(other).grids[0].rows
    blind = [each.summary.query("task == 'bucket_sort'")["blind_score"].mean() for each in (compared, other)]
    assert [row["input-blind"] for row in rows if "bucket_sort" in row["task"]] == [f"{each:.2f}" for each in blind]


def test_small_splits_still_hold_every_length_of_the_band(tmp_path):
    changes = {"train.lengths": "1-10", "train.steps": 2, "eval.examples": 12}
    folder = export_dataset(STUDY, changes, out=tmp_path / "data", progress=False)
    for split in ("train", "validation"):
        assert set(pd.read_parquet(next(folder.glob(f"*/{split}.parquet")))["length"]) == set(range(1, 11))


def test_a_saved_encoder_scores_the_same_and_its_card_runs(compared, capsys):
    run = compared.summary["run"].iloc[1]
    folder = compared.folder / "runs" / run / "model"
    again = evaluate_model(folder, progress=False).results
    columns = ["length", "exact_match", "token_accuracy", "logprob"]
    pd.testing.assert_frame_equal(again[columns], compared.results.query("run == @run")[columns].reset_index(drop=True))
    snippet = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    exec(snippet.replace("path/to/this/folder", str(folder)).replace(", trust_remote_code=True", ""))
    assert len(capsys.readouterr().out.split()) == 3


@pytest.mark.parametrize("positions", ["sequential", "randomized"])
def test_a_causal_model_is_scored_as_it_generates(positions, tmp_path):
    changes = {"task.name": "stack_manipulation", "model.attention": "causal", "model.positions": positions}
    results = run_study(STUDY, changes, out=tmp_path, progress=False).results.set_index("length")
    model = AutoModelForCausalLM.from_pretrained(next(tmp_path.glob("runs/*/model")))
    task = get_task("stack_manipulation")
    task.attention = "causal"
    rows = task.test_rows(9, range(12))
    model.config.max_position_embeddings = task.row_length(9)
    written = model.generate(torch.from_numpy(rows.input_ids[:, :11]), max_new_tokens=10, do_sample=False).numpy()
    scored = rows.labels != IGNORED
    assert results["token_accuracy"][9] == pytest.approx((written == rows.labels)[scored].mean())
    assert results["exact_match"][9] == pytest.approx(((written == rows.labels) == scored).all(axis=1).mean())


def test_a_dataset_gives_the_same_test_rows(compared, tmp_path):
    data = export_dataset(STUDY, out=tmp_path / "data", progress=False)
    model = compared.folder / "runs" / compared.summary["run"].iloc[0] / "model"
    stored = evaluate_model(model, {"dataset": str(data)}, progress=False).results
    assert stored["logprob"].tolist() == compared.results["logprob"][:4].tolist()
    assert not run_study(STUDY, {"dataset": str(data)}, out=tmp_path / "out", progress=False).failed


def test_a_short_length_is_skipped_in_a_range():
    settings = load_study(STUDY, {"task.name": "binary_addition"}).runs[0].settings
    assert (settings.band, settings.tested) == ([3, 4], [4, 6, 9])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.name": "solve_equation", "eval.lengths": 2}, "2 is too short for solve_equation. Use 3 or more"),
        ({"train.distances": 3}, "bucket_sort is a task of lengths"),
        ({"task.name": "full_copy"}, "full_copy is a task of distances"),
        ({"task.context_length": 64}, "no such option"),
        ({"eval.lengths": 10_001}, "past the limit of 10,000"),
        ({"model.positions": "randomized", "eval.lengths": 1500}, r"above the longest row \(3000\)"),
        ({"model.encoding": "cope"}, "causal attention only"),
    ],
)
def test_bad_settings(changes, message):
    with pytest.raises(UsageError, match=message):
        load_study(STUDY, changes)


def test_the_axes_do_not_mix(compared, trained, tmp_path):
    with pytest.raises(UsageError, match="would see the answers"):
        load_study(TINY, {"model.attention": "bidirectional"})
    with pytest.raises(UsageError, match="cannot share a report"):
        write_report([compared, trained], out=tmp_path)
