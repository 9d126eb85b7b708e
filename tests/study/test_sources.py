"""A study's test rows show equally many sources at every distance."""

import datasets
import pytest
from support import TINY

from distgen_hf import get_task
from eval_harness import UsageError, evaluate_model, export_dataset, inspect_model, run_study
from eval_harness.studies.plan import load_study
from eval_harness.studies.tasks.scoring import rows_to_test

STUDY = TINY | {"task": {"context_length": 48, "copy_length": 2}, "eval": {"examples": 5}}


def settings_of(**overrides):
    return load_study(STUDY, overrides).runs[0].settings


def sources_and_cues(settings, distance):
    rows, vocabulary = rows_to_test(settings)(distance, range(40)), settings.build_task().vocabulary
    counts = (rows.input_ids == vocabulary.index("]")).sum(axis=1)
    return set(counts.tolist()), set(rows.targets()[0][:, 0].tolist())


@pytest.mark.parametrize(
    ("overrides", "tested", "sources"),
    [
        ({}, "0-29", 2),  # an episode takes 7 tokens and its gap: 1 + (7 + 4) + (7 + 29) = 48
        ({"eval.distances": "0-7"}, "0-7", 4),
        ({"eval.distances": "0-8"}, "0-8", 3),
        ({"eval.distances": "3,40"}, "3,40", 1),
        ({"eval.sources": 3}, "0-18", 3),
        ({"eval.sources": 1, "eval.distances": "3,largest"}, "3,40", 1),
        ({"train.distances": "2-30"}, "0-40", 1),  # the band itself leaves no room for another
    ],
)
def test_every_distance_has_the_same_sources_and_query_position(overrides, tested, sources):
    settings = settings_of(**overrides)
    assert (settings.eval.distances, settings.eval.sources) == (tested, sources)
    assert all(sources_and_cues(settings, distance) == ({sources}, {45}) for distance in settings.tested)


def test_fill_gives_the_rows_that_fit_most():
    settings = settings_of(**{"eval.sources": "fill"})
    assert [sources_and_cues(settings, distance)[0] for distance in (6, 34)] == [{4}, {1}]
    released = get_task("full_copy", context_length=48, copy_length=2).test_rows(6, range(9), band=[2, 3, 4])
    assert (rows_to_test(settings)(6, range(9)).input_ids == released.input_ids).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"eval.sources": 3, "eval.distances": 19}, "3 do not fit a context of 48 at distance 19. Use at most 2"),
        ({"eval.sources": 9}, "Use at most 4"),
        ({"eval.sources": 2, "task.layout": "single"}, "must be 1 with the layout single"),
        ({"eval.sources": "many"}, "eval.sources: must be"),
    ],
)
def test_a_number_that_cannot_hold_is_refused(overrides, message):
    with pytest.raises(UsageError, match=message):
        settings_of(**overrides)


def test_the_report_states_the_number(tmp_path):
    study = STUDY | {"variants": {"rope": {}, "alibi": {"model.encoding": "alibi"}}}
    content = run_study(study, out=tmp_path / "new", jobs=1, progress=False).content()
    assert content.caveats == ["Test rows show 2 sources at every distance, of which the last is asked for."]

    run_study(STUDY, {"eval.sources": "fill"}, out=tmp_path / "fill", progress=False)
    more = run_study(
        STUDY, {"eval.sources": "fill", "sweep.seed": [0, 1]}, out=tmp_path / "fill", jobs=1, progress=False
    )
    assert [run["settings"]["eval"]["sources"] for run in more.manifest["runs"].values()] == ["fill"] * 2
    assert "a farther source also has fewer rivals" in more.content().caveats[0]


def test_exported_test_splits_follow(tmp_path):
    folder = export_dataset(STUDY, out=tmp_path / "data", progress=False)
    split = datasets.load_dataset(str(folder), "full_copy_blank", split="test_out_of_band")
    assert {text.count("]") for text in split["text"]} == {2}
    assert settings_of(dataset=str(folder), **{"eval.distances": 3}).eval.sources == 2


def test_a_saved_model_is_tested_and_inspected_past_its_default_grid(trained_model):
    tested = evaluate_model(trained_model, {"eval.distances": 24}, progress=False)
    assert [run["settings"]["eval"]["sources"] for run in tested.manifest["runs"].values()] == [1]
    assert inspect_model(trained_model, {"eval.examples": 2}, unseen=24, progress=False).unseen == 24
