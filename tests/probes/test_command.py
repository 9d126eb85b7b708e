import json
import re
import shutil

import pandas as pd
import pytest
import torch
from language import read_items, save_language_model, tokenizer
from support import torchrun
from transformers import AutoConfig

from eval_harness import load_results
from eval_harness.backends.local.model import LocalModel

SMALL = ["--context-length", "128", "--distances", "0,40", "--examples", "3", "--out", "out"]


@pytest.fixture
def model(tmp_path):
    return save_language_model(tmp_path / "tiny")


@pytest.fixture
def no_weights(monkeypatch):
    return lambda: monkeypatch.setattr(LocalModel, "opened", lambda *_: pytest.fail("the weights were loaded"))


def test_with_no_flags_it_picks_a_context_and_distances(distgen, model, tmp_path):
    status, output, _ = distgen("probe", model)
    assert status == 0
    assert "no signal: its mean of" in output
    (folder,) = (tmp_path / "results").iterdir()
    table = pd.read_csv(folder / "results.csv")
    assert ", ".join(table) == (
        "model, probe, context_length, variant, distance, in_band, "
        "n, exact_match, ci_low, ci_high, token_accuracy, logprob"
    )
    assert set(table["context_length"]) == {256}
    assert table["distance"].min() < 64 < 150 < table["distance"].max()
    assert set(table["n"]) == {64}
    assert str(tmp_path) not in "".join(path.read_text() for path in folder.iterdir() if path.suffix != ".png")


def test_several_models_and_lengths_give_a_heat_map(distgen, model, tmp_path):
    other = save_language_model(tmp_path / "other", "llama")
    words = ["--context-length", "128,256", "--distances", "0,150", "--examples", "2", "--out", "out"]
    assert distgen("probe", model, other, *words)[0] == 0
    assert load_results("out").results[["model", "context_length", "distance"]].values.tolist() == [
        [name, *cell] for name in ("tiny", "other") for cell in ((128, 0), (256, 0), (256, 150))
    ]
    before = (tmp_path / "out" / "heatmap.png").read_bytes()
    assert distgen("report", "out", "--out", "again")[0] == 0
    assert (tmp_path / "again" / "heatmap.png").read_bytes() == before


def test_fail_under_is_a_gate(distgen, model):
    assert distgen("probe", model, *SMALL, "--fail-under", "0")[0] == 0
    status, output, _ = distgen("probe", model, *SMALL, "--fail-under", "0.5")
    assert status == 1
    assert re.search(r"--fail-under 0.5 failed: .* 0.00 at distance 0, 0.00 at distance 40", output)


def test_the_same_command_continues_and_then_calls_no_model(distgen, model, tmp_path, no_weights):
    distgen("probe", model, *SMALL)
    path, whole = tmp_path / "out" / "items.jsonl", read_items("out")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:4]) + lines[4][:30])
    assert distgen("probe", model, *SMALL)[0] == 0
    assert read_items("out") == [pytest.approx(item, abs=1e-4) for item in whole]
    no_weights()
    assert distgen("probe", model, *SMALL, "--save-inputs")[0] == 0
    assert all(len(item["input_ids"]) == 128 for item in read_items("out"))


@pytest.mark.parametrize("change", ["weights", "tokenizer", "filler", "seed", "dtype"])
def test_a_folder_never_returns_another_experiment(distgen, model, tmp_path, change):
    (tmp_path / "f.txt").write_text("Some words of filler go here. " * 10)
    distgen("probe", model, *SMALL, "--filler", "f.txt")
    before = read_items("out")
    if change == "weights":
        save_language_model(model, seed=1)
    elif change == "tokenizer":
        tokenizer("pieces").save_pretrained(model)
    elif change == "filler":
        (tmp_path / "f.txt").write_text("Other words of filler go here. " * 10)
    flags = {"seed": ["--seed", "1"], "dtype": ["--dtype", "bf16"]}.get(change, [])
    status, _, errors = distgen("probe", model, *SMALL, "--filler", "f.txt", *flags)
    assert (status, read_items("out")) == (2, before)
    assert "with other settings" in errors


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--context-length", "300"], "reads at most 256 tokens"),
        (["--context-length", "12"], "needs at least"),
        (["--distances", "250"], "Use distances in 0-"),
        (["--distances", "near"], "cannot read 'near'"),
        (["--probe", "keyvalue"], "Did you mean 'key_value'"),
        (["--filler", "absent.txt"], "neither a text file"),
        (["--anchor", "middle"], "'query' or 'source'"),
        (["--examples", "0"], "--examples 0"),
        (["--examples", "100000", "--distances", "all"], "past the limit"),
        (["--decoys", "31", "--context-length", "100"], "at most"),
        (["--concurrency", "2"], "without --endpoint"),
        (["--fail-under", "90"], "from 0 to 1"),
    ],
)
def test_bad_flags_are_refused_before_any_weights_load(distgen, model, no_weights, tmp_path, words, expected):
    no_weights()
    status, _, errors = distgen("probe", model, *words)
    assert (status, len(errors.splitlines())) == (2, 1)
    assert expected in errors
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("kind", ["bert", "t5", "vit"])
def test_a_model_that_is_not_causal(distgen, tmp_path, kind):
    AutoConfig.for_model(kind).save_pretrained(tmp_path / kind)
    status, _, errors = distgen("probe", kind)
    assert status == 2
    assert "not a causal language model" in errors


def test_pickles_and_remote_code_are_left_alone(distgen, model, tmp_path):
    coded = shutil.copytree(model, tmp_path / "coded")
    (coded / "mine.py").write_text("raise SystemExit('remote code ran')")
    (coded / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}))
    assert "add --trust-remote-code" in distgen("probe", coded)[2]
    (model / "model.safetensors").unlink()
    torch.save({}, model / "pytorch_model.bin")
    assert "Pickled weights are never loaded" in distgen("probe", model)[2]


@pytest.mark.slow
def test_two_processes_give_the_same_items(distgen, model, tmp_path):
    words = ["probe", model, "--context-length", "128", "--distances", "40", "--examples", "23", "--out"]
    distgen(*words, "one")
    torchrun(["--nproc-per-node", "2"], *words, tmp_path / "two").finish()
    assert len(read_items("two")) == 46
    assert read_items("two") == [pytest.approx(item, abs=1e-4) for item in read_items("one")]
