"""The tables behind docs/findings.md belong to the shipped studies, and the page's commands are sound."""

import re
import shlex

import pytest
from support import ROOT

from eval_harness import load_results
from eval_harness.report.page import content_of
from eval_harness.study.expand import load_study
from eval_harness.study.runs import describe

GRIDS = {
    "encodings": "Leaderboard",
    "diversity": "The band's size",
    "transfer": "Transfer",
    "cure": "Leaderboard",
    "cure-controls": "Leaderboard",
    "cure-rope": "Leaderboard",
}


@pytest.mark.parametrize("study", GRIDS)
def test_the_stored_tables_are_of_the_shipped_study(study):
    stored = load_results(ROOT / "docs" / "measured" / study)
    assert stored.manifest["runs"] == {run.name: describe(run) for run in load_study(study).runs}
    assert GRIDS[study] in [grid.title for grid in content_of([stored]).grids]


def test_the_papers_size_keeps_the_exposure_equal():
    page = (ROOT / "docs" / "findings.md").read_text()
    overrides = shlex.split(re.search(r'PAPER="(.*?)"', page, re.DOTALL)[1])
    batches = re.findall(r"variants\.\S+", page)
    for run in load_study("transfer", overrides + batches).runs:
        model, train = run.settings.model, run.settings.train
        assert (model["num_hidden_layers"], model["num_attention_heads"], model["hidden_size"]) == (8, 8, 512)
        assert (run.settings.task["context_length"], train.batch_size / (1 + len(train.mix))) == (256, 64)
