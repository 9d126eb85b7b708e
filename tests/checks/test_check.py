"""Plug-ins with a mistake are stopped, with words that lead to it. Everything that ships passes."""

import pytest
from support import BUILT_IN, ROOT, TINY

from distgen_hf import ENCODINGS, FILLER, Episode, EpisodeTask
from distgen_hf.tasks.task import TASKS
from eval_harness import UsageError, check, run_study
from eval_harness.studies.checks.contract import is_built_in
from eval_harness.studies.checks.encodings import check_encoding
from eval_harness.studies.checks.tasks import check_task

PLANTED = ROOT / "tests" / "data" / "planted"
MISTAKES = {
    "ordinary": {
        "encoding no_mask": ("causal", "`attend`", "frame.mask"),
        "encoding wrong_roll": ("causal", "`embed`", "A roll"),
        "encoding misspelt": ("names", "`biass`", "Did you mean `bias`"),
        "encoding flipped_sign": ("effect", "`bias`", "clamping its negative"),
        "encoding from_arange": ("queries", "`bias`", "`arange`"),
        "task guessable": ("guessed", "`solve`", "always saying `15`"),
        "task answer_in_cue": ("leak", "`episode`", "read off the query"),
    },
    "relative_decay": {"encoding relative_decay": ("cached", "`bias`", "the largest or the mean")},
    "low_base_rotary": {"encoding low_base_rotary": ("rotation", "`transform`", "as the channels are paired")},
    "learned_power": {"encoding learned_power": ("gradients", "`self.exponent`", ".item()")},
    "dropped_sinusoid": {"encoding dropped_sinusoid": ("repeatable", "`embed`", "self.training")},
    "sorted_recall": {"task sorted_recall": ("source", "`origins`", "index in the source")},
}


@pytest.mark.parametrize("file", MISTAKES)
def test_a_planted_mistake_is_named(file):
    faults = check(PLANTED / f"{file}.py").faults
    assert faults.keys() == MISTAKES[file].keys()
    for name, (failed, *words) in MISTAKES[file].items():
        assert faults[name].check == failed, faults[name]
        assert all(each in faults[name].message for each in words), faults[name]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_encoding_passes(name):
    assert check_encoding(ENCODINGS[name]) is None


@pytest.mark.parametrize("name", [name for name, kind in TASKS.items() if is_built_in(kind)])
def test_a_built_in_task_passes(name):
    assert check_task(TASKS[name]) is None


class Race(EpisodeTask):
    name, runners = "race", ("fox", "owl", "elk", "yak", "emu")
    words = (*runners, "yes", "no")

    def episode(self, rng, distance):
        order = rng.sample(self.runners, 3)
        asked = rng.sample(order, 2)
        first = min(asked, key=order.index)
        return Episode.of(source=order, gap=[FILLER] * distance, query=asked, answer=[self.verdict(asked, first)])


@pytest.mark.parametrize("verdict", [lambda asked, first: first, lambda asked, first: ["no", "yes"][first == asked[0]]])
def test_a_choice_and_a_yes_or_no_are_sound_tasks(verdict):
    assert check_task(type("Asked", (Race,), {"verdict": staticmethod(verdict)})) is None


def test_a_task_that_marks_the_wrong_fact_as_its_source_is_stopped():
    class Mismarked(EpisodeTask):
        name = "mismarked"

        def episode(self, rng, distance):
            real, marked = ([rng.randrange(16), rng.randrange(16)] for _ in range(2))
            return Episode.of(lead=real, source=marked, gap=[FILLER] * distance, query=["?"], answer=[sum(real) % 16])

    assert "never with the source" in check_task(Mismarked).message


def test_the_command_tells_a_sound_file_from_a_faulty_one(distgen):
    status, output, _ = distgen("check", ROOT / "examples" / "my_ideas.py")
    assert (status, output.count("passes.")) == (0, 3)
    status, output, _ = distgen("check", PLANTED / "learned_power.py")
    assert (status, "fails the check 'gradients'" in output) == (1, True)


@pytest.mark.parametrize("choice", [{"model.encoding": "no_mask"}, {"task": {"name": "answer_in_cue"}}])
def test_a_study_stops_before_it_trains_a_faulty_plugin(choice, tmp_path):
    study = TINY | {"plugins": [str(PLANTED / "ordinary.py")], "task": {"context_length": 32}}
    with pytest.raises(UsageError, match=r"fails the check '(causal|leak)'"):
        run_study(study, choice, out=tmp_path / "out", progress=False)
    assert not (tmp_path / "out" / "runs").exists()


def test_a_model_that_answers_without_its_source_is_not_said_to_hold(tmp_path):
    source = (PLANTED / "ordinary.py").read_text()
    unchecked = source.replace("(EpisodeTask):", '(EpisodeTask):\n    skipped_checks = ("leak", "source")\n')
    unchecked = unchecked.replace('source=["[", value]', 'source=["[", rng.randrange(16)]')
    (tmp_path / "ordinary.py").write_text(unchecked)
    study = TINY | {"plugins": [str(tmp_path / "ordinary.py")], "task": {"name": "answer_in_cue", "context_length": 16}}
    budget = {"train.steps": 250, "train.batch_size": 32, "train.learning_rate": 1e-2, "eval.examples": 40}
    results = run_study(study, budget | {"eval.distances": [2, 3, 4]}, out=tmp_path / "out", progress=False)
    (run,) = results.summary.itertuples()
    assert min(run.in_band, run.floor) > 0.9
    ((_, verdict),) = results.content().verdicts
    assert "with its source removed" in verdict
    assert "holds" not in verdict


def test_a_model_that_recalls_has_a_floor_near_chance(trained):
    assert trained.summary["floor"].item() < 0.2 < 0.9 < trained.summary["in_band"].item()
