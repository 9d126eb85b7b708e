"""Runs that differ only in their tests share one training."""

import shutil

import pandas as pd
import pytest
from support import TINY, weights

from distgen_hf.training.loop import Training
from eval_harness import run_study

FILLERS = {"sweep.task.filler": ["blank", "noise"]}


@pytest.fixture
def trainings(monkeypatch):
    started, run = [], Training.run
    monkeypatch.setattr(Training, "run", lambda self, **options: started.append(1) or run(self, **options))
    return started


def run(changes, out):
    return run_study(TINY, changes, out=out, jobs=1, progress=False)


def test_a_twin_gets_what_its_own_training_would_give(tmp_path, trainings):
    changes = {"train.filler": "mixed", "model.positions": "skip", "model.dropout": 0.1}
    both = run(changes | FILLERS, tmp_path / "both")
    assert len(trainings) == 1
    alone = run(changes | {"sweep.task.filler": ["noise"]}, tmp_path / "alone")
    (name,) = alone.summary["run"]
    assert weights(tmp_path / "both")[name] == weights(tmp_path / "alone")[name]
    for shared, own in ((both.results, alone.results), (both.training, alone.training)):
        pd.testing.assert_frame_equal(shared[shared["run"] == name].reset_index(drop=True), own)
    configs = [(tmp_path / out / "runs" / name / "model" / "config.json").read_text() for out in ("both", "alone")]
    assert configs[0] == configs[1]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"sweep.eval.seed": [0, 1]}, 1),
        (FILLERS, 2),
        (FILLERS | {"train.filler": "mixed", "sweep.task.layout": ["packed", "end"]}, 2),
        ({"sweep.train.filler": ["blank", "noise"]}, 2),
        ({"sweep.seed": [0, 1]}, 2),
    ],
)
def test_only_the_same_training_is_shared(changes, expected, tmp_path, trainings):
    run(changes, tmp_path)
    assert len(trainings) == len(set(weights(tmp_path).values())) == expected


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes()[:-4] + bytes(4)),
    ],
    ids=["deleted", "truncated", "changed"],
)
def test_a_spoilt_model_is_trained_again(spoil, tmp_path, trainings):
    run({"sweep.eval.seed": [0]}, tmp_path)
    spoil(next(tmp_path.glob("runs/*/model/model.safetensors")))
    assert run({"sweep.eval.seed": [0, 1]}, tmp_path).summary["status"].tolist() == ["done", "done"]
    assert len(trainings) == 2
