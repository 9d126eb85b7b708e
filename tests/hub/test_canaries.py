"""Every piece of a user's text and every secret is marked. No mark may be pushed, and no secret may lie on disk."""

import io
import json
import re
import shutil

import pandas as pd
import pytest
from language import save_language_model, tokenizer
from loopback_hub import TOKEN
from support import ROOT, TINY, api, write_study

from distgen_hf import DistGenForCausalLM

SECRETS = {name: f"SECRET{name.lower()}" for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "LAB_KEY")}
PRIVATE = re.compile(rb"(?i)canary|secret(openai|lab|password)|127\.0\.0\.1|" + TOKEN.encode())


@pytest.fixture
def home(distgen, hub, monkeypatch, tmp_path):
    """A user's working folder, with a model, records and a filler."""
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    (home := tmp_path / "canary-home").mkdir()
    monkeypatch.chdir(home)
    save_language_model(home / "llm")
    records = [json.loads(line) for line in (ROOT / "examples/records.jsonl").read_text().splitlines()[:12]]
    marked = [
        {
            "canary_body": each["context"].replace(each["answer"], f"{each['answer']} canary") + " A canary sang.",
            "question": f"Canary {n}: {each['question']}",
            "answer": f"{each['answer']} canary",
            "title": f"canary {n}",
        }
        for n, each in enumerate(records)
    ]
    (home / "canary-records.jsonl").write_text("".join(json.dumps(each) + "\n" for each in marked))
    (home / "filler.txt").write_text("The canary sat on its perch. Nobody fed the canary. " * 200)
    return home


def pushed_from(home, distgen, hub):
    """The kinds of repository that came of trying to push every folder there is, which must all be clean."""
    folders = sorted({path.parent for path in home.rglob("*.json")} - {home / "llm"})
    pushed = [each for number, each in enumerate(folders) if distgen("push", each, f"lab/r{number}")[0] == 0]
    for (_, repo), held in hub.repos.items():
        for name, content in held.files.items():
            text = pd.read_parquet(io.BytesIO(content)).to_csv().encode() if name.endswith(".parquet") else content
            assert not PRIVATE.search(name.encode() + text), (folders[int(repo[5:])], name)
    for path in filter(lambda path: path.is_file(), home.parent.rglob("*")):
        assert not re.search(b"SECRET|" + TOKEN.encode(), path.read_bytes()), path
    return {each.relative_to(home).as_posix() for each in pushed}


READING = ["--context-column", "canary_body"]
ROWS = ["--context-length", 200, "--examples", 3, "--distances", 40, "--shots", 0, "--save-inputs"]


@pytest.mark.parametrize("route", ["completions", "chat"])
def test_probes_of_a_server_that_echoes_all_that_it_gets(route, home, distgen, hub):
    def echo(path, request):
        if request["model"] == "served-badly" and len(requests) > 4:
            return 500, {"error": {"message": f"{SECRETS} {request}"}}
        return 200, {"choices": [{"text": "canary.", "message": {"content": "canary."}, "finish_reason": "stop"}]}

    tokenizer().save_pretrained(home / "words")
    for name, expected in {"served": 0, "served-badly": 1}.items():
        for rows, source in {
            "data": ["--data", home / "canary-records.jsonl", *READING],
            "filler": ["--filler", home / "filler.txt"],
        }.items():
            with api(echo) as (url, requests):
                server = ["--endpoint", url, "--api", route, "--tokenizer", home / "words", "--retries", 0]
                words = ["probe", name, *server, "--api-key-env", "LAB_KEY", *ROWS, *source]
                assert distgen(*words, "--out", f"{name}-{rows}")[0] == expected
    assert distgen(*words, "--endpoint", url.replace("//", "//:SECRETpassword@"), "--out", "refused")[0] == 2
    assert distgen("compare", "served-data", "served-data", "--out", "compared")[0] == 0
    assert distgen("compare", "served-data", "served-badly-data", "--out", "not-compared")[0] == 2
    assert distgen("report", "served-data", "served-badly-data", "--out", "both")[0] == 0
    assert b"canary" in (home / "served-badly-data" / "summary.csv").read_bytes().lower()
    assert len(pushed_from(home, distgen, hub)) == 4


def test_commands_that_read_records(home, distgen, hub):
    llm, data = home / "llm", home / "canary-records.jsonl"
    tuning = [
        "train.steps=1",
        "model.lora=1",
        "eval.examples=2",
        "eval.distances=40",
        "task.shots=0",
        f"eval.text={home}/filler.txt",
    ]
    commands = {
        "audit": ["audit", data, "--tokenizer", llm],
        "spread": ["spread", data, "--tokenizer", llm, "--context-length", 200],
        "probe": ["probe", llm, "--data", data, *ROWS],
        "explain": ["explain", llm, "--data", data, "--context-length", 256, "--examples", 2, "--shots", 0],
        "tune": ["tune", llm, *tuning, "--data", data, "--context-length", 200, "--merge"],
    }
    for name, words in commands.items():
        assert distgen(*words, "--out", f"failed-{name}")[0] == 2
        assert distgen(*words, *READING, "--out", name)[0] == 0
    assert pushed_from(home, distgen, hub) == {"probe", "explain", "tune/before", "tune/after", "tune/model"}


def test_studies_on_records(home, distgen, hub, monkeypatch):
    task = {
        "data": str(home / "canary-records.jsonl"),
        "context_column": "canary_body",
        "context_length": 200,
        "shots": 0,
    }
    study = {"task": task, "model": {"pretrained": str(home / "llm")}, "train": {"steps": 1}}
    path = write_study(home, study, eval={"examples": 2, "distances": 40, "text": str(home / "filler.txt")})
    path.write_text("# A canary's comment.\n" + path.read_text())
    assert distgen("run", path, "--out", "study", "--jobs", 1)[0] == 0
    monkeypatch.setattr("eval_harness.studies.execute.train", lambda *_, **__: int("a canary of the records"))
    assert distgen("run", path, "--out", "failed", "--jobs", 1)[0] == 1
    assert b"canary" in (home / "failed" / "summary.csv").read_bytes()
    assert {"study", "failed"} <= pushed_from(home, distgen, hub)


def test_commands_of_small_models(home, distgen, hub):
    path = write_study(home, TINY)
    model = home / "study" / "runs" / "rope_seed0" / "model"
    commands = {
        "rows": ["dataset", path],
        "study": ["run", path, f"dataset={home / 'rows'}"],
        "eval": ["eval", model, f"dataset={home / 'rows'}"],
        "inspect": ["inspect", model, "eval.distances=3"],
    }
    for name, words in commands.items():
        assert distgen(*words, "task.canary=1", "--out", f"failed-{name}")[0] == 2
        assert distgen(*words, "--out", name)[0] == 0
    assert pushed_from(home, distgen, hub) == {
        "rows",
        "study",
        "eval",
        "study/runs/rope_seed0",
        "study/runs/rope_seed0/model",
    }


PLUGIN = """
from distgen_hf import DelayTask, Encoding, register_encoding, register_task
from {name}_settings import SERVICE  # This canary is no part of the task.

@register_encoding("{name}")
class Slope(Encoding):
    def bias(self, query, key, frame):
        return -0.5 * frame.offsets.clamp(min=0)

@register_task("{name}_task")
class Backwards(DelayTask):
    def solve(self, source):
        return source[::-1]

class UnpublishedCanary:
    pass
"""
KEY = 'SERVICE = "lab"\nAPI_KEY = "sk-live-canary4f9a8b7c6d5e4f3a2b1c0d9e"\n'  # pragma: allowlist secret


def study_with_a_plugin(home, monkeypatch, name, helper):
    monkeypatch.syspath_prepend(home)
    (home / f"{name}.py").write_text(PLUGIN.format(name=name))
    (home / f"{name}_settings.py").write_text(helper)
    return write_study(home, TINY | {"task": TINY["task"] | {"name": f"{name}_task"}}, plugins=[f"{name}.py"])


def test_a_plugin_with_a_key(home, distgen, hub, monkeypatch):
    path = study_with_a_plugin(home, monkeypatch, "keyed", KEY)
    model = home / "study" / "runs" / "keyed_seed0" / "model"
    commands = {
        "rows": ["dataset", path],
        "study": ["run", path, "model.encoding=keyed"],
        "only-the-task": ["run", path],
        "eval": ["eval", model, "plugins=keyed.py"],
    }
    for name, words in commands.items():
        assert distgen(*words, "--out", name)[0] == 0
    assert pushed_from(home, distgen, hub) == {"rows", "study", "only-the-task", "eval"}
    status, output, errors = distgen("push", model, "lab/model")
    assert status == 2
    assert re.search(r"line 2 of \S+keyed_settings\.py looks like a secret", errors)
    assert "sk-live" not in output + errors

    loaded, repos = DistGenForCausalLM.from_pretrained(model), set(hub.repos)
    with pytest.raises(ValueError, match="looks like a secret"):
        loaded.push_to_hub("lab/model")
    with pytest.raises(ValueError, match="looks like a secret"):
        loaded.save_pretrained(home / "saved", push_to_hub=True, repo_id="lab/model")
    assert set(hub.repos) == repos
    assert not any(PRIVATE.search(file.read_bytes()) for file in (home / "saved").iterdir())  # Trainer uploads these.


def test_a_push_names_the_files_that_become_public_before_it_uploads(home, distgen, hub, monkeypatch):
    path = study_with_a_plugin(home, monkeypatch, "named", 'SERVICE = "lab"\n')
    assert distgen("run", path, "--out", "study")[0] == 0
    words = ["push", home / "study" / "runs" / "rope_seed0" / "model", "lab/model"]
    with monkeypatch.context() as logged_out:
        logged_out.delenv("HF_TOKEN")
        assert "read all of plugins/named.py, plugins/named_settings.py." in distgen(*words)[2]
    assert distgen(*words)[0] == 0
    shutil.rmtree(words[1] / "plugins")
    assert distgen(*words)[0] == 0
    assert not any(PRIVATE.search(content) for content in hub.repos["model", "lab/model"].files.values())
