"""The paper's studies, and stream tasks through every command."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import load_dataset
from huggingface_hub import ModelCard
from support import python
from transformers import AutoModelForCausalLM, AutoTokenizer

from distgen_hf import get_task
from distgen_hf.training.loop import Training
from eval_harness import UsageError, evaluate_model, export_dataset, inspect_model, push, run_study
from eval_harness.studies.plan import load_study

STUDIES = {"paper-encodings": 30, "paper-diversity": 75, "paper-transfer": 105, "paper-size": 150}
SMALL = {
    "task": {"name": "stream_selective_copy", "context_length": 48, "copy_length": 3, "symbols": 4},
    "model": {"hidden_size": 16, "num_attention_heads": 2},
    "train": {"distances": "2-4", "steps": 30, "batch_size": 3},
    "eval": {"distances": [0, 3, 20], "examples": 12},
}
MIXED = {"task.test_pairs": "both", "train.mix": {"stream_copy": "8-9"}}
OTHER_WAY = {"task": {"name": "stream_copy", "test_pairs": "both"}, "train.distances": "8-9"}
OTHER_WAY["train.mix"] = {"stream_selective_copy": "2-4"}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        started, run = [], Training.run
        patch.setattr(Training, "run", lambda self, **options: started.append(1) or run(self, **options))
        study = SMALL | {"variants": {"s": MIXED, "c": OTHER_WAY}}
        results = run_study(study, out=tmp_path_factory.mktemp("mixed"), jobs=1, progress=False)
    assert len(started) == 1  # both directions are one training
    return results


@pytest.mark.parametrize("study", STUDIES)
def test_the_studies_hold_the_papers_settings(study):
    runs = [run.settings for run in load_study(study).runs]
    assert len(runs) == STUDIES[study]
    assert {(run.model["encoding"], run.seed) for run in runs} == {
        (e, s) for e in ("none", "alibi", "rope") for s in range(5)
    }
    for run in runs:
        model, train = run.model, run.train
        assert [run.task[key] for key in ("context_length", "copy_length", "symbols", "stream_tokens")] == [
            256,
            10,
            128,
            10**7,
        ]
        assert (model["num_hidden_layers"], model["hidden_act"], model["dropout"]) == (8, "relu", 0.1)
        assert model["intermediate_size"] == 4 * model["hidden_size"]
        assert study == "paper-size" or (model["hidden_size"], model["num_attention_heads"]) == (512, 8)
        assert (train.optimizer, train.steps, train.batch_size, train.weight_decay) == ("adamw", 40_000, 64, 0.05)
        assert [train.rate(step) for step in (1499, 2999, 39_999)] == pytest.approx([1.5e-4, 3e-4, 3e-4])
        assert run.tested == list(range(1, 121))


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
def test_each_study_takes_two_real_steps_at_the_papers_size(study, tmp_path):
    """The last run has the largest model. Its 64 rows go in passes, to bound the memory."""
    brief = {"train.steps": 2, "train.gradient_accumulation": 16, "eval.distances": 20, "eval.examples": 2}
    results = run_study(study, brief, out=tmp_path, shard=f"{STUDIES[study] - 1}/{STUDIES[study]}", progress=False)
    assert results.summary["status"].iloc[-1] == "done"
    assert results.training["loss"].tolist() == pytest.approx([np.log(131)] * 2, abs=0.3)


def test_a_size_lies_between_the_file_and_the_command_line(tmp_path):
    study = load_study("paper-transfer", ["size=cpu", "train.steps=7"])
    assert (study.name, len(study.runs)) == ("paper-transfer-cpu", 42)
    assert {(run.settings.model["hidden_size"], run.settings.train.steps) for run in study.runs} == {(64, 7)}
    assert load_study(study.document).runs == study.runs
    with pytest.raises(UsageError, match=r"has no size 'gpu'\. Choose from: cpu"):
        load_study("paper-size", ["size=gpu"])
    with pytest.raises(UsageError, match="It has only one"):
        load_study("quickstart", ["size=cpu"])


def test_a_dry_run_counts_the_trainings_and_writes_nothing(distgen, tmp_path, monkeypatch):
    monkeypatch.setattr("eval_harness.studies.cost._seconds_a_call", lambda step: step() or 0.25)
    monkeypatch.setattr("eval_harness.studies.cost._time_test", lambda run: 60)
    status, output, _ = distgen("run", "paper-transfer", "size=cpu", "model.encoding=rope", "--dry-run", "--jobs", 1)
    assert status == 0
    assert f"21 runs take about {(15 * 5000 * 0.25 + 21 * 60) / 3600:.1f} hours" in output
    assert not list(tmp_path.iterdir())


def test_the_scores_are_those_of_a_plain_pass(mixed):
    model = AutoModelForCausalLM.from_pretrained(mixed.folder / "runs/s_seed0/model")
    task = get_task(**SMALL["task"], test_pairs="both")
    for row in mixed.results[mixed.results["run"] == "s_seed0"].itertuples():
        rows = task.test_rows(row.distance, range(12))
        guesses = model(torch.tensor(rows.input_ids)).logits.argmax(-1)[:, :-1].numpy()
        right = [(guess == label)[label >= 0] for guess, label in zip(guesses, rows.labels[:, 1:], strict=True)]
        assert len(set(map(len, right))) > 1
        assert row.token_accuracy == pytest.approx(np.concatenate(right).mean())
        assert row.first_token == pytest.approx(np.mean([each[0] for each in right]))
        assert row.exact_match == pytest.approx(np.mean([each.all() for each in right]))
        by_induction = (task.induction_guesses(rows) == rows.targets()[1]).sum()
        assert row.induction_accuracy == pytest.approx(by_induction / sum(map(len, right)))


def test_eval_inspect_and_the_card(mixed, tmp_path, capsys):
    model = mixed.folder / "runs/s_seed0/model"
    scores = ["task", "distance", "in_band", "token_accuracy", "first_token", "logprob"]
    both = {"sweep.task.name": ["stream_selective_copy", "stream_copy"], "eval.distances": [0, 3, 20]}
    pd.testing.assert_frame_equal(
        evaluate_model(model, both, out=tmp_path / "a", progress=False).results[scores], mixed.results[scores]
    )
    shares = inspect_model(
        model, {"eval.distances": [3, 20], "eval.examples": 12}, out=tmp_path / "b", progress=False
    ).shares
    assert shares.groupby("distance")["exact_match"].first().tolist() == pytest.approx(
        mixed.results["exact_match"][1:3].tolist()
    )
    assert (shares["on_right_token"] <= shares["on_source"]).all()

    card = ModelCard.load(model / "README.md")
    assert {result.metric_type for result in card.data.eval_results} == {"token_accuracy"}
    assert "<bos>" not in card.text
    code = re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1]
    exec(code.replace("path/to/this/folder", str(model)).replace(", trust_remote_code=True", ""))
    assert len(capsys.readouterr().out.split()) == len(re.search("the right answer is (.*)", code)[1].split())
    assert [push(folder, "lab/x", dry_run=True).kind for folder in (model, mixed.folder)] == ["model", "results"]


def test_a_mixture_is_exported_and_read_back(mixed, tmp_path):
    folder = export_dataset(SMALL, MIXED, out=tmp_path / "data", progress=False)
    model = mixed.folder / "runs/s_seed0/model"
    data, tokenizer = load_dataset(str(folder), "stream_selective_copy_mixed"), AutoTokenizer.from_pretrained(model)
    assert {distance for row in data["train"] for distance in row["distances"]} == {2, 3, 4, 8, 9}
    for row in data["test_out_of_band"]:
        assert tokenizer(row["text"]).input_ids == row["input_ids"]
        assert row["text"].startswith(f"{row['prompt']} {row['answer']}")
    read = run_study(SMALL | {"dataset": str(folder)}, MIXED, out=tmp_path / "out", progress=False)
    assert read.results["induction_accuracy"].tolist() == mixed.results["induction_accuracy"][:3].tolist()
    tested = evaluate_model(model, {"dataset": str(folder)}, progress=False)
    assert tested.results["logprob"].tolist() == mixed.results["logprob"][:3].tolist()
    with pytest.raises(UsageError, match=r"train\.mix.*as in the dataset"):
        run_study(SMALL | {"dataset": str(folder)}, {"task.test_pairs": "both"}, out=tmp_path / "refused")


def test_windows_that_score_nothing_do_no_harm(tmp_path):
    far = {"train.distances": 37, "train.batch_size": 1}
    results = run_study(SMALL, far, out=tmp_path / "out", progress=False)
    assert not results.failed
    assert 0 < results.training["loss"].isna().sum() < 30
    rows = pd.read_parquet(
        export_dataset(SMALL, far, out=tmp_path / "data", progress=False) / "stream_selective_copy/train.parquet"
    )
    assert (
        rows["distance"].isna().tolist() == (rows["answer"] == "").tolist() == results.training["loss"].isna().tolist()
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"train.mix.full_copy": 3}, "cannot be mixed"),
        ({"sweep.task.name": ["stream_copy", "full_copy"]}, "two studies"),
    ],
)
def test_stream_tasks_stay_apart_from_the_others(change, expected):
    with pytest.raises(UsageError, match=expected):
        load_study(SMALL, change)


@pytest.mark.slow
def test_lm_eval_gives_the_same_exact_match(mixed, tmp_path):
    folder = export_dataset(SMALL, MIXED, out=tmp_path / "data", progress=False)
    model = ["--model_args", f"pretrained={mixed.folder}/runs/s_seed0/model,trust_remote_code=True", "--device", "cpu"]
    tasks = ["--include_path", folder / "lm_eval", "--tasks", "distgen_stream_selective_copy_mixed", "--batch_size", 4]
    python("-m", "lm_eval", *model, *tasks, "--output_path", tmp_path / "lm", cwd=tmp_path)
    theirs, ours = json.loads(next(tmp_path.rglob("results*.json")).read_text())["results"], mixed.summary.iloc[0]
    assert 0 < ours["exact_match_out_of_band"] < 1
    for split in ("in_band", "out_of_band"):
        accuracy = theirs[f"distgen_stream_selective_copy_mixed_test_{split}"]["acc,none"]
        assert accuracy == pytest.approx(ours[f"exact_match_{split}"])
