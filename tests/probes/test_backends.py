"""What every back end must do. A new one needs an entry in `SETUPS`."""

import contextlib
import inspect
import re

import pytest
from language import save_language_model, tokenizer
from support import ROOT
from test_chat import api, completion
from test_endpoint import server, solved

from eval_harness import UsageError, probe
from eval_harness.backends.backend import BACKENDS
from eval_harness.backends.choice import backend_options
from eval_harness.changes.change import CHANGES
from eval_harness.cli.probe import probe as probe_command
from eval_harness.probing.rows.options import ProbeOptions

ROWS = {"context_length": 128, "distances": [0, 40], "examples": 3, "progress": False}


@contextlib.contextmanager
def local(tmp_path):
    yield [save_language_model(tmp_path / f"model{seed}", seed=seed) for seed in (0, 1)], {}


@contextlib.contextmanager
def completions(tmp_path):
    with server(lambda prompt, _: solved(prompt)) as (url, _):
        yield ["one", "another"], {"endpoint": url, "tokenizer": tokenizer()}


@contextlib.contextmanager
def chat(tmp_path):
    with api(lambda path, request: completion("Hello", None)) as (url, _):
        yield ["one", "another"], {"endpoint": url, "tokenizer": tokenizer(), "api": "chat", "context_length": 200}


# Each yields two different models, and the options that reach them through its back end.
SETUPS = {"local": local, "completions": completions, "chat": chat}


@pytest.fixture(params=BACKENDS)
def backend(request, tmp_path):
    assert request.param in SETUPS, f"add the back end '{request.param}' to SETUPS in {__file__}"
    with SETUPS[request.param](tmp_path) as (models, options):
        yield BACKENDS[request.param], models, ROWS | options


def test_every_row_is_scored_once(backend):
    kind, (model, _), options = backend
    results = probe(model, **options)
    assert not results.failed
    assert results.items.groupby("distance", dropna=False)["example"].apply(sorted).tolist() == [[0, 1, 2]] * 3
    assert results.items["exact_match"].notna().all()
    assert results.items["logprob"].notna().tolist() == [kind.gives_logprobs] * 9


def test_a_finished_probe_opens_nothing_and_another_model_is_not_taken_for_it(backend, tmp_path, monkeypatch):
    kind, (model, another), options = backend
    monkeypatch.setattr("eval_harness.backends.choice.short_name", lambda _: "namesake")
    first = probe(model, out=tmp_path / "out", **options)
    if kind.sees_weights:  # any other is asked afresh
        monkeypatch.setattr(kind, "opened", lambda _: pytest.fail("the model was opened"))
    assert probe(model, out=tmp_path / "out", **options).results.equals(first.results)
    with pytest.raises(UsageError, match="with other settings"):  # since `identity` tells the two apart
        probe(another, out=tmp_path / "out", **options)


def test_the_options_of_other_back_ends_are_refused(backend):
    kind, (model, _), options = backend
    selectors = {other.chosen_by for other in BACKENDS.values()}
    for foreign in set(backend_options()) - kind.Options.model_fields.keys() - selectors:
        with pytest.raises(UsageError, match="does nothing"):
            probe(model, **options | {foreign: 1})


def test_every_option_has_a_flag():
    flags = inspect.signature(probe_command).parameters.keys() - {
        "context",
        "models",
        "out",
        "fail_under",
        "variant",
        "max_drop",
        "dry_run",
        "as_json",
        "quiet",
    }
    assert flags == {*ProbeOptions.model_fields, *backend_options(), *CHANGES}, (
        "cli/probe_flags.py lists a flag for each option"
    )


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKENDS, "oracle", None)  # so that it is removed afterwards
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)[1], {})
    options = ROWS | {"tokenizer": tokenizer(), "out": tmp_path}
    assert probe("toy", oracle_reach=0, **options).results["exact_match"].tolist() == [1, 0]
    for model, reach in [("toy", 40), ("/another/toy", 0)]:
        with pytest.raises(UsageError, match="with other settings"):
            probe(model, oracle_reach=reach, **options)
