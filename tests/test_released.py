"""What is released stays as it is. `data/released` was written by format version 1, and must never be written again."""

import hashlib
import inspect
import json
import shutil

import pandas as pd
import pytest
import typer
from language import Scripted, read_items, tokenizer
from ruamel.yaml import YAML
from support import ROOT

import distgen_hf
import eval_harness
from eval_harness import audit, evaluate_model, inspect_model, load_results, probe, run_study
from eval_harness.cli import app
from eval_harness.records.flags import ReadingFlags

RELEASED = ROOT / "tests" / "data" / "released"
STORED_MODEL = ROOT / "tests" / "data" / "format1" / "study" / "runs" / "rope_seed0" / "model"
PROBE_LAYOUTS = {
    "default": {},
    "chat": {"chat": True, "tokenizer": tokenizer("pieces"), "filler": "words"},
    "source": {"anchor": "source", "decoys": 1, "seed": 3},
    "isolated": {"isolated": True, "filler": "repeat", "shots": 1},
}
PROBES = [
    f"{name}/{layout}" for name in ("key_value", "full_copy", "selective_copy", "code") for layout in PROBE_LAYOUTS
]
PROBES += ["data/query", "data/source"]  # as of the second version of their rows
SMALL = {"train.steps": 4, "eval.examples": 2, "seed": 0}
STUDIES = {
    "quickstart": {"eval.distances": 8},
    "cure": {"eval.distances": 20, "task.filler": "blank", "task.name": "keyed_copy"},
    "cure-rope": {"eval.distances": 20, "task.filler": "blank", "task.name": "selective_copy"},
    "transfer": {"eval.distances": 20, "model.encoding": "alibi"},
    "length": {"eval.lengths": 12, "task.name": "bucket_sort"},
}
AS_STORED = ["eval.sources=fill", "eval.distances=all"]
HALF_A_PROBE = {"context_length": 128, "distances": [0, 40], "examples": 4, "tokenizer": tokenizer(), "progress": False}


def pinned(name):
    return json.loads((RELEASED / f"{name}.json").read_text())


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, None if each.default is each.empty else repr(each.default)] for each in found]


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: {each.opts[0]: [each.multiple, each.required, repr(each.default)] for each in command.params}
        for name, command in commands.items()
    }


def rows_of_a_probe(case, folder):
    name, layout = case.split("/")
    options = {"tokenizer": tokenizer(), "context_length": 512, "examples": 3, "save_inputs": True}
    options["layout"] = "scattered"
    if name == "data":
        options |= {"data": ROOT / "examples" / "records.jsonl", "anchor": layout, "distances": [0, 40, 200]}
    else:
        options |= {"probe": name, "distances": [0, 3, 40, 200], **PROBE_LAYOUTS[layout]}
    results = probe(Scripted(lambda ids: 1), out=folder, progress=False, **options)
    keys = ("distance", "example", "context_id", "input_ids", "source_span", "query_span", "answer_span")
    rows = [[item[key] for key in keys] for item in read_items(folder)]
    return [digest(rows), results.manifest["curves"][0]["inputs_sha256"]]


def first_losses(study, folder):
    results = run_study(study, SMALL | STUDIES[study], out=folder, jobs=1, progress=False)
    return {run: curve["loss"].tolist() for run, curve in results.training.groupby("run")}


def shipped_settings(name):
    return digest(YAML(typ="safe").load(ROOT / "configs" / f"{name}.yaml"))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "stored")


@pytest.mark.parametrize("package", [distgen_hf, eval_harness], ids=lambda package: package.__name__)
def test_exported_names_keep_their_arguments(package):
    for name, released in pinned("names")[package.__name__].items():
        assert name in package.__all__
        exported = getattr(package, name)
        if released is not None:
            now = parameters(exported)
            if now and now[-1][0] in ("reading", "options"):  # which take these keywords
                released = [each for each in released if each[0] not in ("reading", *ReadingFlags.model_fields)]
            assert [each for each in now if each in released] == released, name
            added = [each for each in now if each not in released and each[1] != "VAR_KEYWORD"]
            assert all(default is not None for *_, default in added), name


def test_commands_keep_their_flags():
    now = flags()
    for command, released in pinned("flags").items():
        assert {flag: now[command].get(flag) for flag in released} == released


def test_shipped_studies_keep_their_settings():
    assert {name: shipped_settings(name) for name in pinned("studies")} == pinned("studies")


@pytest.mark.parametrize("case", PROBES)
def test_probes_keep_their_rows(case, tmp_path):
    assert rows_of_a_probe(case, tmp_path) == pinned("rows")[case]


@pytest.mark.parametrize("study", STUDIES)
def test_studies_keep_their_first_losses(study, tmp_path):
    tolerance = 1e-4 if study in ("quickstart", "length") else 2e-3  # soap magnifies another CPU's rounding
    expected = {run: pytest.approx(losses, abs=tolerance) for run, losses in pinned("losses")[study].items()}
    assert first_losses(study, tmp_path) == expected


def test_a_stored_probe_has_the_scores_that_its_rows_get_today(stored):
    kept = load_results(stored / "probe").items.set_index(["distance", "example"])
    today = probe(stored / "gpt2", layout="scattered", **HALF_A_PROBE).items.set_index(["distance", "example"])
    assert len(kept) == 5
    assert today["logprob"][kept.index].tolist() == pytest.approx(kept["logprob"].tolist(), abs=1e-4)


def test_a_stored_probe_of_records_opens(stored):
    opened = load_results(stored / "data_probe")
    assert (opened.results["n"].tolist(), len(opened.items), opened.failed) == ([2, 2], 6, False)


def test_a_stored_test_has_todays_scores(stored):
    again = evaluate_model(STORED_MODEL, ["sweep.task.filler=[blank,noise]", *AS_STORED], progress=False)
    pd.testing.assert_frame_equal(again.results, load_results(stored / "test").results, atol=1e-4)


def test_a_stored_inspection_has_todays_shares(stored):
    again = inspect_model(STORED_MODEL, ["eval.distances=0,9", "eval.sources=fill"], progress=False)
    pd.testing.assert_frame_equal(again.shares, load_results(stored / "inspection").shares, atol=1e-4)


def test_a_stored_audit_shades_a_probe_and_has_todays_distances(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert probe(stored / "gpt2", audit=stored / "audit", **HALF_A_PROBE).results["in_band"].tolist() == [False, False]
    audit("examples/records.jsonl", tokenizer=tokenizer(), out=tmp_path / "again", progress=False)
    assert (tmp_path / "again" / "distances.csv").read_text() == (stored / "audit" / "distances.csv").read_text()
