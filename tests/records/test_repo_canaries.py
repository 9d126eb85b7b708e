"""Ignored files and keys in a repository are marked. No mark may reach a server, a saved row or a push."""

import io
import itertools
import json
import re

import pandas as pd
import pytest
from language import save_language_model
from repositories import git, module, write
from support import api

from eval_harness.finetuning.records import RecordRows

PRIVATE = re.compile(rb"(?i)canary")
NAMES = [
    f"{verb}_{size}_{thing}"
    for verb, size, thing in itertools.product(["load", "save", "find"], ["red", "old"], ["cat", "dog", "sun"])
]
ROWS = ["--context-length", 256, "--examples", 64, "--distances", 40, "--save-inputs"]


@pytest.fixture
def code(tmp_path):
    """A repository's subfolder, whose private files could give sources, queries, look-alikes and filler."""
    files = {f"src/m{n}.py": module(f"{name}{n}") for n, name in enumerate(NAMES)}
    files |= {
        ".gitignore": "/src/local.py\n",
        "src/local.py": module("load_canary_one"),
        "src/excluded.py": module("load_canary_two"),
        "src/.secrets/k.py": module("save_canary_three"),
        "src/in_source.py": 'def load_client():\n    return Client(api_key="sk-live-canary4")\n\nx = load_client()\n',
        "src/in_query.py": module("find_account", 'PASSWORD = "canary5"'),
        "src/a_use.py": 'API_KEY = "sk-live-canary6"\nx = save_ledger()\n',
        "src/ledger.py": "def save_ledger():\n    pass\n",
    }
    git(write(tmp_path / "repo", files), "init")
    write(tmp_path / "repo", {".git/info/exclude": "excluded.py\n"})
    return tmp_path / "repo" / "src"


@pytest.fixture
def llm(tmp_path):
    return save_language_model(tmp_path / "llm")


def files_with_a_mark(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and PRIVATE.search(path.read_bytes())]


def assert_clean_push(folder, distgen, hub):
    """The names of the files with secrets are not pushed either."""
    assert distgen("push", folder, "lab/pushed")[0] == 0
    (held,) = hub.repos.values()
    for name, content in held.files.items():
        text = pd.read_parquet(io.BytesIO(content)).to_csv().encode() if name.endswith(".parquet") else content
        assert not PRIVATE.search(text), name
        assert b"in_source" not in text, name


def test_a_probe_of_a_server_that_echoes_all_that_it_gets(code, llm, distgen, hub, tmp_path):
    def echo(path, request):
        return 200, {"choices": [{"text": str(request["prompt"])[-40:], "finish_reason": "stop"}]}

    with api(echo) as (url, requests):
        server = ["--endpoint", url, "--api", "completions", "--tokenizer", llm]
        status, _, said = distgen("probe", "served", *server, "--repo", code, *ROWS, "--out", "out")
    sent = json.dumps(requests).encode()
    assert (status, b"def load_red_cat0" in sent) == (0, True)
    assert not PRIVATE.search(sent)
    assert files_with_a_mark(tmp_path / "out") == []
    assert "files with a likely secret: 3" in " ".join(said.split())
    assert_clean_push(tmp_path / "out", distgen, hub)


def test_the_rows_of_spread_and_the_example_of_an_audit(code, llm, distgen, tmp_path):
    assert distgen("spread", "--repo", code, "--tokenizer", llm, "--context-length", 256, "--out", "out/a")[0] == 0
    assert distgen("audit", "--repo", code, "--tokenizer", llm, "--out", "out/b")[0] == 0
    assert files_with_a_mark(tmp_path / "out") == []
    assert len((tmp_path / "out/a/train.jsonl").read_text().splitlines()) == len(NAMES)


def test_the_rows_that_tune_trains_and_tests_on(code, llm, distgen, hub, monkeypatch, tmp_path):
    trained, build = [], RecordRows.__init__

    def noted(rows, tokens, records, *rest):
        trained.extend(records)
        build(rows, tokens, records, *rest)

    monkeypatch.setattr(RecordRows, "__init__", noted)
    settings = ["train.steps=1", "model.lora=1", "eval.examples=2", "eval.distances=40"]
    assert distgen("tune", llm, *settings, "--repo", code, "--context-length", 256, "--out", "out")[0] == 0
    assert trained
    assert not PRIVATE.search(repr(trained).encode())
    assert files_with_a_mark(tmp_path / "out") == []
    assert_clean_push(tmp_path / "out" / "after", distgen, hub)
