"""The tables behind docs/findings.md belong to the shipped studies."""

import pytest
from support import ROOT

from eval_harness import load_results
from eval_harness.runs.plan import load_study
from eval_harness.runs.run import describe

GRIDS = {
    "encodings": "Leaderboard",
    "diversity": "The band's size",
    "transfer": "Transfer",
    "cure": "Leaderboard",
    "cure-controls": "Leaderboard",
    "cure-rope": "Leaderboard",
    "cure-keyed": "The band's size",
}


def shipped_runs(study, stored):
    """On the kind of test rows that the folder has."""
    runs = load_study(study, inherited=lambda _: stored.meta.row_settings()).runs
    return {run.name: describe(run).model_dump() for run in runs}


@pytest.mark.parametrize("study", GRIDS)
def test_the_stored_tables_are_of_the_shipped_study(study):
    stored = load_results(ROOT / "docs" / "measured" / study)
    assert stored.manifest["runs"] == shipped_runs(study, stored)
    assert GRIDS[study] in [grid.title for grid in stored.content().grids]


@pytest.mark.parametrize("study", ["cure-repeats", "cure-streams"])
def test_the_stored_tables_of_one_seed_are_of_the_shipped_study(study):
    stored = load_results(ROOT / "docs" / "measured" / study)
    assert stored.manifest["runs"] == shipped_runs(study, stored)


def test_a_model_that_fails_only_in_longer_rows_is_not_said_to_have_learned_nothing():
    stored = load_results(ROOT / "docs" / "measured" / "cure-keyed")
    assert stored.training.query("run == 'llama_seed20'")["exact_match"].iloc[-1] > 0.9
    assert dict(stored.content().verdicts)["llama"].startswith("fails in its band in this context")


PAPER = {
    "paper-encodings": ["size=cpu"],
    "paper-none-cpu": [],
    "paper-diversity": ["size=cpu", "sweep.seed=[0]"],
    "paper-transfer": ["size=cpu", "sweep.seed=[0]"],
}


@pytest.mark.parametrize("study", PAPER)
def test_the_stored_tables_are_of_the_papers_studies_at_the_cpu_size(study):
    stored = load_results(ROOT / "docs" / "measured" / f"{study.removesuffix('-cpu')}-cpu")
    assert stored.meta.runs == {run.name: describe(run) for run in load_study(study, PAPER[study]).runs}
    assert set(stored.summary["status"]) == {"done"}
