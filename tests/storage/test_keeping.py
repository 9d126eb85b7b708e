"""What a hurried user has lying in an output folder."""

import json
import os

import pytest
from language import language_model, save_language_model, tokenizer
from test_every_folder import RECORDS, TUNE

from eval_harness import UsageError, probe, spread, tune
from eval_harness.finetuning.spreading import Spreader


def test_a_probe_never_replaces_its_own_input(tmp_path):
    (data := tmp_path / "contexts.jsonl").write_bytes(RECORDS.read_bytes())
    with pytest.raises(UsageError, match=r"contexts\.jsonl that would be overwritten"):
        probe(language_model(), tokenizer=tokenizer(), data=data, context_length=400, examples=1, out=tmp_path)
    assert data.read_bytes() == RECORDS.read_bytes()


def test_merging_later_keeps_a_model_folder_that_the_user_made(tmp_path, capsys):
    llm, out = save_language_model(tmp_path / "llm"), tmp_path / "out"
    tune(llm, TUNE, context_length=128, out=out, progress=False)
    (out / "model").mkdir()
    (out / "model" / "notes.txt").write_text("mine")
    tune(llm, TUNE, context_length=128, out=out, merge=True, progress=False)
    assert (out / "model.kept" / "notes.txt").read_text() == "mine"
    assert (out / "model" / "model.safetensors").is_file()
    assert f"kept as {out / 'model.kept'}." in capsys.readouterr().err


def test_bad_input_leaves_a_users_partial_download(tmp_path):
    (tmp_path / "corpus.tar.partial").write_text("mine")
    with pytest.raises(UsageError, match="can be spread"):
        spread(RECORDS, tokenizer=tokenizer(), context_length=10, out=tmp_path, progress=False)
    assert os.listdir(tmp_path) == ["corpus.tar.partial"]


def test_a_stopped_spread_continues(tmp_path, monkeypatch):
    def written(out):
        return spread(RECORDS, tokenizer=tokenizer(), context_length=200, copies=2, out=out, progress=False).path

    def stopping_once(self, record, number, spread_one=Spreader.spread):
        calls.append(number)
        if len(calls) == 41:
            raise KeyboardInterrupt
        return spread_one(self, record, number)

    whole, calls = written(tmp_path / "whole").read_text(), []
    monkeypatch.setattr(Spreader, "spread", stopping_once)
    monkeypatch.setattr("eval_harness.storage.growing.SAVE_EVERY", 0)
    with pytest.raises(KeyboardInterrupt):
        written(tmp_path / "stopped")
    assert written(tmp_path / "stopped").read_text() == whole
    assert calls == [*range(41), *range(40, 64)]


def test_escape_codes_in_names_never_reach_the_terminal(distgen, tmp_path):
    code = "\x1b]0;title\x07\x1b[2J\x9b1m"
    llm = save_language_model(tmp_path / f"llm{code}")
    records = [json.loads(line) for line in RECORDS.read_text().splitlines()[:6]]
    renamed = [{f"body{code}": each.pop("context") + code} | each for each in records]
    (data := tmp_path / "data.jsonl").write_text("".join(json.dumps(each) + "\n" for each in renamed))
    probing = ["probe", llm, "--context-length", 128, "--examples", 2, "--distances", 40, "--out", "out"]
    for expected, *words in [
        (0, *probing),
        (0, *probing, "--dry-run"),
        (0, "show", "out"),
        (0, "compare", "out", "out"),
        (2, "audit", data, "--tokenizer", llm),
        (0, "audit", data, "--tokenizer", llm, "--context-column", f"body{code}"),
        (2, "probe", llm, f"--no-such{code}"),
    ]:
        status, *printed = distgen(*words)
        assert status == expected
        assert not set("\x1b\x07\x9b") & set("".join(printed)), words
