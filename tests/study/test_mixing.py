"""Mixtures of tasks, runs that continue a saved model, and variants with a sweep of their own."""

import shutil

import numpy as np
import pytest
from support import LEARNS, TINY, write_study

from eval_harness import UsageError, evaluate_model, export_dataset, run_study
from eval_harness.studies.plan import load_study
from eval_harness.studies.tasks.choice import task_of
from eval_harness.studies.tasks.scoring import rows_to_test

MIXED = {"train.mix": {"Selective-Copy": "8-9"}, "train.batch_size": 8}


def train_rows(settings):
    return task_of(settings).training_rows()


def test_the_first_task_gets_the_rows_that_it_would_get_alone():
    alone, mixed = (train_rows(load_study(TINY, changes).runs[0].settings) for changes in ({}, MIXED))
    rows = mixed(range(16, 24))
    assert np.array_equal(rows.input_ids[::2], alone(range(8, 12)).input_ids)
    assert np.array_equal(rows.labels[::2], alone(range(8, 12)).labels)
    assert [20 in ids for ids in rows.input_ids] == [False, True] * 4  # the cue `!`
    assert set(rows.distances[1::2].ravel()) - {-1} <= {8, 9}


def test_each_task_is_tested_against_its_own_band(tmp_path):
    results = run_study(TINY, MIXED, out=tmp_path, progress=False)
    assert "also trained on selective_copy, at distances 8-9" in (tmp_path / "report.html").read_text()
    model = tmp_path / "runs" / results.summary["run"][0] / "model"
    both = evaluate_model(model, {"sweep.task.name": ["full_copy", "selective_copy"]}, progress=False)
    for text in (str(both.content().notes), (model / "README.md").read_text().replace("\\", "")):
        assert "trained on full_copy at 2-4, and on selective_copy at 8-9" in text
    assert both.summary["band"].tolist() == ["2-4", "8-9"]
    with pytest.raises(UsageError, match="mixes tasks"):
        export_dataset(TINY, MIXED, out=tmp_path / "data")


def test_a_mixed_task_is_tested_though_the_main_band_would_not_fit_it(tmp_path):
    changes = {"task.context_length": 64, "train.distances": "50-52", "train.mix": {"keyed_copy": "5-10"}}
    run_study(TINY, changes, out=tmp_path, progress=False)
    again = evaluate_model(next(tmp_path.glob("runs/*/model")), ["task.name=keyed_copy"], progress=False)
    assert again.summary["band"].tolist() == ["5-10"]


def test_training_rows_may_have_another_filler_than_test_rows():
    blank, noise = (
        load_study(TINY, {"task.filler": tested, "train.filler": "mixed"}).runs[0].settings
        for tested in ("blank", "noise")
    )
    rows = train_rows(blank)(range(200)).input_ids
    assert np.array_equal(rows, train_rows(noise)(range(200)).input_ids)
    pure = (train_rows(load_study(TINY, {"task.filler": f}).runs[0].settings) for f in ("blank", "noise"))
    is_blank, is_noise = ((rows == source(range(200)).input_ids).all(axis=1) for source in pure)
    assert (is_blank | is_noise).all()
    assert 0.4 < is_noise.mean() < 0.6
    assert [(rows_to_test(source)(9, range(50)).input_ids == 16).any(axis=1).mean() for source in (blank, noise)] == [
        1,
        0,
    ]


def test_a_training_filler_is_told_or_refused(tmp_path):
    run_study(TINY, ["train.filler=noise"], out=tmp_path, progress=False)
    for page in (tmp_path / "report.html", next(tmp_path.glob("runs/*/model/README.md"))):
        assert "was trained with the noise filler" in page.read_text()
    with pytest.raises(UsageError, match=r"train\.filler=null"):
        export_dataset(TINY, ["train.filler=noise"], out=tmp_path / "data")
    with pytest.raises(UsageError, match="a task that has a filler"):
        load_study({"task": {"name": "odds_first"}, "train": {"filler": "noise"}})


def test_a_run_inherits_its_attention(trained_model):
    study = {"task": {"name": "bucket_sort"}, "model": {"init_from": str(trained_model)}}
    with pytest.raises(UsageError, match="embed_tokens"):  # and not that the attention differs
        load_study(study)


def test_a_run_continues_a_saved_model(trained, trained_model, tmp_path):
    shutil.copytree(trained_model, tmp_path / "parent")
    study = LEARNS | {"model": {"init_from": "parent", "positions": "skip"}}
    changes = {"train.steps": 1, "train.learning_rate": 1e-12}
    results = run_study(write_study(tmp_path, study), changes, out=tmp_path / "out", progress=False)
    assert results.results["exact_match"].tolist() == trained.results["exact_match"].tolist()
    assert load_study(tmp_path / "out").runs == load_study(tmp_path / "given.yaml", changes).runs
    written = [path for path in (tmp_path / "out").rglob("*") if path.suffix in (".json", ".yaml", ".md", ".csv")]
    assert [path for path in written if str(tmp_path) in path.read_text()] == []

    shutil.copy(next(tmp_path.glob("out/runs/*/model/model.safetensors")), tmp_path / "other")
    weights = bytearray((tmp_path / "other").read_bytes())
    weights[-4] ^= 1
    (tmp_path / "parent" / "model.safetensors").write_bytes(weights)
    with pytest.raises(UsageError, match=r"other settings \(model.init_from"):
        run_study(tmp_path / "given.yaml", changes, out=tmp_path / "out", progress=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.num_attention_heads": 4}, "must be 2, as in model.init_from"),
        ({"model.encoding": "t5"}, "its weight model.encoding.table.weight is absent"),
        ({"task.symbols": 8}, r"embed_tokens.weight is \[23, 32\]"),
        ({"model.init_from": "./nowhere/at/all"}, "model.init_from: there is no model folder"),
        ({"train.mix.full_copy": 5}, "trains on this task already"),
        ({"train.mix.bucket_sort": 5}, "only tasks of distances"),
        ({"train.mix.selective_copy": 30}, "train.mix.selective_copy: distance 30 does not fit"),
        ({"train.mix.selective_copy": 5, "train.batch_size": 5}, "a multiple of 2"),
        ({"variants.a.sweep.seed": 1}, "must be a list"),
    ],
)
def test_bad_settings(changes, message, trained_model):
    with pytest.raises(UsageError, match=message):
        load_study(LEARNS | {"model": {"init_from": str(trained_model)}}, changes)


def test_a_variant_may_sweep_for_itself():
    study = TINY | {"variants": {"a": {}, "b": {"sweep": {"seed": [7]}}}, "sweep": {"seed": [0, 1]}}
    loaded = load_study(study, {"eval.distances": "3,largest"})
    assert [run.name for run in loaded.runs] == ["a_seed0", "a_seed1", "b_seed7"]
    assert loaded.runs[0].settings.tested == [3, 13]
    assert load_study(loaded.document).runs == loaded.runs
    assert [run.name for run in load_study(study, ["seed=3"]).runs] == ["a_seed3", "b_seed3"]
