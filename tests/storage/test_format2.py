"""The folders in `data/format2` are as the second release wrote them, less their figures. Never write them again."""

import shutil

import pandas as pd
import pytest
from language import tokenizer
from support import ROOT

from eval_harness import compare, load_results, write_report


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "data" / "format2", tmp_path / "stored"))
    tokenizer().save_pretrained(shutil.copytree(ROOT / "tests" / "data" / "released" / "gpt2", "gpt2"))


def test_a_tuning_opens():
    stored = load_results("tuning")
    assert (stored.verdict, stored.after.summary["layout"].tolist()) == ("no better", ["scattered"])
    assert "is no better than the model" in write_report("tuning").read_text()


def test_a_comparison_opens_with_the_table_that_its_folders_still_give():
    stored, again = load_results("comparison"), compare("tuning/before", "tuning/after")
    columns = ["distance", "n", "difference", "ci_low", "ci_high"]
    pd.testing.assert_frame_equal(stored.table[columns], again.table[columns])
    assert "no detectable difference" in write_report("comparison").read_text()


def test_a_spread_opens():
    assert load_results("spread").examples == len(pd.read_json("spread/train.jsonl", lines=True)) > 0


def test_the_rows_of_a_probe_are_shown(capsys):
    from eval_harness.cli.show import show

    show("tuning/before", limit=1)
    assert "<source>Code " in capsys.readouterr().out
