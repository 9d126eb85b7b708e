"""A column of an item, a reader of records and a kind of folder each take one file. This one adds all three."""

import json

import pandas as pd
import pytest
from language import Scripted, save_language_model, tokenizer
from support import ROOT, TINY

from eval_harness import UsageError, audit, compare, load_results, probe, run_study, tune, write_report
from eval_harness.backends.backend import Score
from eval_harness.backends.local.scores import RowScorer
from eval_harness.commands.bundles import bundle
from eval_harness.folders.kind import FOLDERS, ResultFolder, register_folder, whole_table
from eval_harness.records import sources
from eval_harness.records.readers import READERS, Reader, register_reader
from eval_harness.records.record import Row
from eval_harness.storage.columns import ITEM_COLUMNS, Column, declare
from eval_harness.storage.folder import OutputFolder
from eval_harness.storage.manifests import Manifest

RECORDS = ROOT / "examples" / "records.jsonl"
SMALL = {"context_length": 128, "distances": [0, 40], "examples": 2, "progress": False}


@pytest.fixture(autouse=True)
def _forget_additions():
    known = [(registry, set(registry)) for registry in (ITEM_COLUMNS, READERS, FOLDERS)]
    yield
    for registry, names in known:
        for name in set(registry) - names:
            del registry[name]


def test_a_new_column_is_stored_typed_and_pushed_only_if_it_is_public(monkeypatch, tmp_path):
    declare(Column("passes", "Int64", public=True), Column("scratchpad"))
    score = Score("ok", True, more={"passes": 3, "scratchpad": "private"})
    monkeypatch.setattr(RowScorer, "_score", lambda *_: score)
    probe(Scripted(lambda ids: 1), tokenizer=tokenizer(), out=tmp_path / "out", **SMALL)
    items = load_results(tmp_path / "out").items
    assert (items["passes"].dtype, set(items["scratchpad"])) == ("Int64", {"private"})
    (tmp_path / "scratch").mkdir()
    pushed = pd.read_json(bundle(tmp_path / "out", "a/b", tmp_path / "scratch").files["items.jsonl"], lines=True)
    assert set(pushed["passes"]) == {3}
    assert "scratchpad" not in pushed


def test_a_new_reader_serves_a_command(tmp_path):
    @register_reader("cards")
    class Cards(Reader):
        def recognises(self, file):
            return file.path.suffix == ".cards"

        def rows(self, file, columns):
            for number, card in enumerate(file.path.read_text().split("\n\n")):
                yield Row(
                    f"card {number}", 0, dict(zip(("context", "question", "answer"), card.split("\n"), strict=True))
                )

    (tmp_path / "my.cards").write_text("The pin is 4417\nWhich pin?\n4417\n\nAnna came, and sat\nWho came?\nAnna")
    distances = audit(tmp_path / "my.cards", tokenizer=tokenizer(), progress=False).distances["distance"]
    assert distances.tolist() == [0, len(tokenizer().encode(" came, and sat"))]


def test_a_new_kind_of_folder_opens_is_reported_and_refuses_another_kind(tmp_path):
    class TallyManifest(Manifest):
        kind: str = "tally"
        total: int = 0

    @register_folder
    class Tally(ResultFolder):
        Manifest = TallyManifest

        @classmethod
        def load(cls, folder, manifest):
            table = whole_table(folder, manifest, "tally.csv")
            return cls(folder, manifest, table, table)

        def tables(self):
            return {"tally.csv": self.results}

    folder, table = OutputFolder(tmp_path, TallyManifest), pd.DataFrame({"n": [1234, 5]})
    with folder.locked(print):
        folder.begin(name="counts", total=1239)
        Tally(tmp_path, folder.manifest, table, table).publish(folder)
    assert load_results(tmp_path).meta.total == 1239
    assert "1234" in write_report(tmp_path).read_text()
    with pytest.raises(UsageError, match="holds tally results, not study results"):
        run_study(TINY, out=tmp_path, progress=False)


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    return str(save_language_model(tmp_path_factory.mktemp("llm") / "tiny"))


def test_a_probe_compares_with_a_studys_run_of_the_same_probe(llm, tmp_path):
    study = {"task": {"probe": "key_value", "context_length": 128, "chat": False}, "model": {"pretrained": llm}}
    study |= {"train": {"steps": 0}, "eval": {"distances": [0, 40], "examples": 2}}
    run_study(study, out=tmp_path / "study", progress=False)
    (whole,) = compare(probe(llm, **SMALL), tmp_path / "study").summary.to_dict("records")
    assert (whole["n"] > 0, whole["gained"], whole["lost"]) == (True, 0, 0)


def test_tune_parses_a_users_file_once(llm, monkeypatch, tmp_path):
    mine, read, read_rows = tmp_path / "mine.jsonl", [], sources.read_rows
    mine.write_text("".join(json.dumps(json.loads(line)) + "\n" for line in RECORDS.read_text().splitlines()))
    monkeypatch.setattr(sources, "read_rows", lambda file, columns: read.append(file.path) or read_rows(file, columns))
    settings = {"train.steps": 1, "eval.examples": 1, "eval.distances": 40, "task.shots": 0, "task.chat": False}
    tune(llm, settings, data=mine, context_length=200, out=tmp_path / "out", progress=False)
    assert read.count(mine) == 1
