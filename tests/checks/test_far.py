"""The checks reach as far as the study does."""

import shutil
from pathlib import Path

import pytest
from support import ROOT, TINY

from distgen_hf import Episode, EpisodeTask, scatter
from eval_harness import UsageError, check, evaluate_model, run_study
from eval_harness.studies.checks.tasks import check_task

FAR = ROOT / "tests" / "data" / "planted" / "far.py"


def test_check_finds_what_goes_wrong_only_far_away_or_now_and_then():
    faults = {name: fault and fault.check for name, fault in check(FAR).faults.items()}
    assert faults == {
        "encoding scaled_by_keys": "long",
        "encoding scaled_past_2000": "long",
        "task repeats_often": "leak",
        "task repeats_from_60": "leak",
    }


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model.encoding": "scaled_by_keys", "task.context_length": 300}, "300 tokens, later tokens change"),
        ({"model.encoding": "scaled_past_2000", "task.context_length": 20_000}, "20,000 tokens, later tokens change"),
        ({"task.name": "repeats_often"}, "the source is repeated in the gap at"),
        ({"task.name": "repeats_from_60", "eval.distances": [3, 70]}, "fails the check 'leak'"),
    ],
)
def test_a_study_is_checked_at_its_own_lengths_and_distances(changes, expected, tmp_path):
    study = TINY | {"plugins": [FAR], "task": {"context_length": 80}}
    with pytest.raises(UsageError, match=expected):
        run_study(study, changes | {"train.steps": 1}, out=tmp_path, progress=False)


def test_a_model_that_never_met_a_mistake_is_not_tested_where_it_would(tmp_path):
    plugin, out = Path(shutil.copy(FAR, tmp_path)), tmp_path / "out"
    study = TINY | {"plugins": [plugin], "task": {"name": "repeats_from_60", "context_length": 80}}
    assert not run_study(study, {"model.encoding": "scaled_by_keys"}, out=out, progress=False).failed
    longer = {"plugins": plugin, "task.context_length": 400, "eval.distances": 9}
    for changes, failed in ((longer, "long"), ({"plugins": plugin, "eval.distances": 70}, "leak")):
        with pytest.raises(UsageError, match=f"fails the check '{failed}'"):
            evaluate_model(out, changes, progress=False)
    plugin.write_text(FAR.read_text().replace("= 256", "= 256\n    skipped_checks = ('long',)"))
    assert not evaluate_model(out, longer, progress=False).failed


def test_a_decoy_that_equals_the_source_by_chance_is_no_leak():
    class Shadowed(EpisodeTask):
        name, words = "shadowed", ("hat", "cup", "pen", "is", "was")

        def episode(self, rng, distance):
            thing = rng.choice(self.words[:3])
            source = ["is", thing, rng.randrange(4)]
            decoys = [["was", thing, rng.randrange(4)] for _ in range(min(distance // 3, 5))]
            return Episode.of(source=source, gap=scatter(rng, decoys, distance), query=[thing], answer=source[2:])

    assert check_task(Shadowed, band=[6, 12], tested=list(range(100))) is None
