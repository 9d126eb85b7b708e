"""The number of processes, passes or shards changes nothing."""

import copy

import pandas as pd
import pytest
import torch
from support import NO_GPU, TINY, Started, free_port, torchrun, weights, write_study
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from eval_harness import load_results, run_study

# 7 rows and 23 examples divide evenly among nobody. At this context an evaluation batch has 16 rows.
STUDY = {
    "task": {"context_length": 256, "copy_length": 2},
    "model": TINY["model"],
    "train": {"distances": "2-40", "steps": 20, "batch_size": 7, "warmup_steps": 5, "precision": "fp32"},
    "eval": {"distances": [0, 3, 99], "examples": 23},
    "variants": {
        "skip": {"model.positions": "skip", "train.entropy_penalty": 0.1},
        "diverges": {"train.learning_rate": 1e30},
        "accumulates": {"model.encoding": "t5", "model.positions": "randomized", "train.gradient_accumulation": 2},
        "penalty": {"model.encoding": "forgetting", "train.gate_penalty": 0.01, "train.attention_noise": 2},
    },
}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    study = copy.deepcopy(STUDY)
    del study["variants"]["accumulates"]["train.gradient_accumulation"]
    return run_study(study, out=tmp_path_factory.mktemp("alone"), jobs=1, progress=False)


def assert_same(folder, alone):
    together = load_results(folder)
    assert together.summary["status"].tolist() == ["done", "failed", "done", "done"]
    assert together.training["step"].tolist() == [*range(1, 21)] * 3
    assert together.results["n"].tolist() == [23] * 9
    pd.testing.assert_frame_equal(together.training, alone.training, atol=1e-4, rtol=0)
    pd.testing.assert_frame_equal(together.results, alone.results, atol=1e-4, rtol=0)


def test_two_processes(alone, tmp_path):
    output = torchrun(["--nproc-per-node", 2], "run", write_study(tmp_path, STUDY), "--out", tmp_path / "out").finish(1)
    assert output.count("Report: ") == 1
    assert_same(tmp_path / "out", alone)
    assert '"processes": 2' in (tmp_path / "out" / "runs" / "skip_seed0" / "result.json").read_text()


@pytest.mark.slow
def test_two_nodes(alone, tmp_path):
    words, port = ["run", write_study(tmp_path, STUDY), "--out", tmp_path / "out"], free_port()
    nodes = [
        torchrun(["--nnodes", 2, "--node-rank", rank, "--nproc-per-node", 1], *words, port=port) for rank in (0, 1)
    ]
    for node in nodes:
        node.finish(1)
    assert_same(tmp_path / "out", alone)


@pytest.mark.parametrize("gpus", [1, 2])
def test_gpus(gpus, request, tmp_path):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} GPU(s)")
    words = ["run", write_study(tmp_path, STUDY), "--out", tmp_path / "out"]
    torchrun(["--nproc-per-node", gpus], *words, gpu=True).finish(1)
    assert_same(tmp_path / "out", request.getfixturevalue("alone"))


@pytest.mark.slow
def test_accelerate_starting_one_process_in_place_of_two_is_detected(tmp_path):
    launch = ["-m", "accelerate.commands.launch", "--cpu", "--num_processes", 2, "-m", "eval_harness"]
    output = Started(*launch, "run", write_study(tmp_path), "--out", tmp_path / "out", env=NO_GPU).finish(1)
    assert "started this one alone" in output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("SLURM_STEP_NUM_TASKS", "4", "would each be rank 0"),
        ("ACCELERATE_MIXED_PRECISION", "fp16", "set train.precision"),
    ],
)
def test_a_launch_that_would_silently_do_something_else(distgen, monkeypatch, variable, value, expected):
    monkeypatch.setenv(variable, value)
    status, _, errors = distgen("run", "quickstart")
    assert status == 2
    assert expected in errors


def test_shards_fill_one_folder(tmp_path):
    study = TINY | {"sweep": {"seed": [0, 1, 2]}}
    first = run_study(study, out=tmp_path, shard="0/2", jobs=1, progress=False)
    assert (first.summary["status"].tolist(), first.failed) == (["done", "pending", "done"], False)
    assert "1 of 3 seeds not finished yet" in (tmp_path / "report.html").read_text()
    assert run_study(study, out=tmp_path, shard="1/2", progress=False).summary["status"].tolist() == ["done"] * 3
    assert len(set(weights(tmp_path).values())) == 3


def test_tensorboard_gets_the_curve(tmp_path):
    results = run_study(TINY, {"train.log_with": "tensorboard"}, out=tmp_path, progress=False)
    logged = EventAccumulator(str(tmp_path / "logs" / "rope_seed0")).Reload().Scalars("train/loss")
    assert [event.value for event in logged] == pytest.approx(results.training["loss"].tolist())
