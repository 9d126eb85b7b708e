"""What an earlier release stored still opens. The files in `data/format1` must never be written again."""

import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load
from support import ROOT, weights

from eval_harness import evaluate_model, load_results, run_study, write_report


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests" / "data" / "format1", tmp_path / "stored")


def test_a_studys_checkpoint_still_continues_in_a_new_folder(stored, tmp_path):
    old, study = stored / "study", stored / "study" / "study.yaml"
    assert load_results(old).summary["status"].tolist() == ["done", "pending"]
    run_study(study, out=tmp_path / "unbroken", jobs=1, progress=False)
    moved = shutil.copytree(tmp_path / "unbroken", tmp_path / "moved", ignore=shutil.ignore_patterns("rope_seed1"))
    shutil.copytree(old / "runs" / "rope_seed1", moved / "runs" / "rope_seed1")
    assert not run_study(study, out=moved, jobs=1, progress=False).failed
    continued, unbroken = (load(weights(each)["rope_seed1"]) for each in (moved, tmp_path / "unbroken"))
    torch.testing.assert_close(continued, unbroken, atol=1e-4, rtol=0)


@pytest.mark.parametrize("from_dataset", [False, True])
def test_a_model_gives_its_stored_scores(stored, from_dataset):
    overrides = {"dataset": str(stored / "dataset")} if from_dataset else {"eval.distances": [0, 3, 9]}
    overrides["eval.sources"] = "fill"
    again = evaluate_model(stored / "study" / "runs" / "rope_seed0" / "model", overrides, progress=False)
    columns = ["distance", "n", "token_accuracy", "logprob"]
    pd.testing.assert_frame_equal(again.results[columns], load_results(stored / "study").results[columns], atol=1e-4)


def test_a_probe_is_drawn_again(stored):
    assert "no signal: its mean of" in write_report(stored / "probe").read_text()
