"""The folders in `data/format2` are as the second release wrote them, less their figures. Never write them again."""

import shutil

import pandas as pd
import pytest
from language import tokenizer
from support import ROOT

from eval_harness import compare, load_results, spread, tune, write_report

TUNE = {"task.probe": "key_value", "task.chat": False, "model.lora": 1, "train.steps": 4}
TUNE |= {"eval.distances": [8, 40], "eval.examples": 2}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "data" / "format2", tmp_path / "stored"))
    tokenizer().save_pretrained(shutil.copytree(ROOT / "tests" / "data" / "released" / "gpt2", "gpt2"))


def test_a_tuning_opens_and_is_repeated_without_training(monkeypatch):
    before = load_results("tuning")
    assert (before.verdict, before.after.summary["layout"].tolist()) == ("no better", ["scattered"])
    assert "is no better than the model" in write_report("tuning").read_text()
    monkeypatch.delattr("eval_harness.runs.tuner.train")
    again = tune("gpt2", TUNE, context_length=128, out="tuning", progress=False)
    pd.testing.assert_frame_equal(again.after.results, before.after.results, check_dtype=False)


def test_a_comparison_opens_with_the_table_that_its_folders_still_give():
    stored, again = load_results("comparison"), compare("tuning/before", "tuning/after")
    columns = ["distance", "n", "difference", "ci_low", "ci_high"]
    pd.testing.assert_frame_equal(stored.table[columns], again.table[columns])
    assert "no detectable difference" in write_report("comparison").read_text()


def test_a_spread_opens_and_is_written_again():
    assert load_results("spread").examples == len(pd.read_json("spread/train.jsonl", lines=True)) > 0
    again = spread("few.jsonl", tokenizer=tokenizer(), context_length=150, out="spread", progress=False)
    assert again.examples + sum(again.left_out.values()) == 12


def test_the_rows_of_a_probe_are_shown(capsys):
    from eval_harness.cli.show import show

    show("tuning/before", limit=1)
    assert "<source>Code " in capsys.readouterr().out
