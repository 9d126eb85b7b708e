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


def test_a_study_keeps_its_finished_run_and_continues_from_its_checkpoint(stored, tmp_path):
    folder = stored / "study"
    before = weights(folder)
    assert load_results(folder).summary["status"].tolist() == ["done", "pending"]
    run_study(folder / "study.yaml", out=tmp_path / "unbroken", jobs=1, progress=False)
    assert not run_study(folder / "study.yaml", out=folder, jobs=1, progress=False).failed
    assert weights(folder)["rope_seed0"] == before["rope_seed0"]
    continued, unbroken = (load(weights(each)["rope_seed1"]) for each in (folder, tmp_path / "unbroken"))
    torch.testing.assert_close(continued, unbroken, atol=1e-4, rtol=0)


@pytest.mark.parametrize("from_dataset", [False, True])
def test_a_model_gives_its_stored_scores(stored, from_dataset):
    overrides = {"dataset": str(stored / "dataset")} if from_dataset else {"eval.distances": [0, 3, 9]}
    overrides["eval.sources"] = "fill"
    again = evaluate_model(stored / "study" / "runs" / "rope_seed0" / "model", overrides, progress=False)
    columns = ["distance", "n", "token_accuracy", "logprob"]
    pd.testing.assert_frame_equal(again.results[columns], load_results(stored / "study").results[columns], atol=1e-4)


def test_a_probe_is_drawn_again(stored):
    assert "no signal above the floor" in write_report(stored / "probe").read_text()
