"""A folder of format 1 or 2 opens, is drawn, compared and pushed, but no command continues in it."""

import shutil

import pandas as pd
import pytest
from language import tokenizer
from support import ROOT

import eval_harness
from eval_harness import UsageError, compare, load_results, push, write_report

DATA = ROOT / "tests" / "data"
MODEL, RECORDS = DATA / "format1/study/runs/rope_seed0/model", ROOT / "examples" / "records.jsonl"
SMALL = {"context_length": 128, "distances": [0, 40], "examples": 4, "tokenizer": tokenizer()}
CONTINUING = {
    "format1/study": lambda out: eval_harness.run_study(out / "study.yaml", out=out),
    "released/probe": lambda out: eval_harness.probe(DATA / "released/gpt2", layout="scattered", out=out, **SMALL),
    "released/test": lambda out: eval_harness.evaluate_model(MODEL, out=out),
    "released/inspection": lambda out: eval_harness.inspect_model(MODEL, out=out),
    "released/audit": lambda out: eval_harness.audit(RECORDS, tokenizer=tokenizer(), out=out),
    "format2/spread": lambda out: eval_harness.spread(RECORDS, tokenizer=tokenizer(), context_length=150, out=out),
    "format2/comparison": lambda out: compare(DATA / "format2/tuning/before", DATA / "format2/tuning/after", out=out),
    "format2/tuning": lambda out: eval_harness.tune(llm_beside(out), {"task.probe": "key_value"}, out=out),
}


def llm_beside(folder):
    tokenizer().save_pretrained(shutil.copytree(DATA / "released/gpt2", folder.parent / "gpt2", dirs_exist_ok=True))
    return folder.parent / "gpt2"


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", CONTINUING)
def test_it_refuses_to_continue_before_and_after_its_report_is_drawn(name, tmp_path):
    folder = shutil.copytree(DATA / name, tmp_path / "stored")
    summary = load_results(folder).summary
    for _ in range(2):
        before = files_of(folder)
        with pytest.raises(UsageError, match="too early for this one to continue it"):
            CONTINUING[name](folder)
        assert files_of(folder) == before
        assert write_report(folder).is_file()
        pd.testing.assert_frame_equal(load_results(folder).summary, summary)


@pytest.mark.parametrize("name", ["format1/study", "format1/probe", "released/test", "format2/tuning/after"])
def test_it_can_be_pushed(name, tmp_path):
    pushed = push(shutil.copytree(DATA / name, tmp_path / "stored"), "lab/old", dry_run=True)
    assert {"results.csv", "summary.csv", "report.html"} <= set(pushed.files)
