"""Reading a user's documents: which files count, how they are split, and what must never leave the machine."""

import json
import random
import re
import shutil

import pytest
from language import language_model, save_language_model, tokenizer
from repositories import git, write
from support import ROOT, api

from eval_harness import UsageError, compare, probe
from eval_harness.records import documents
from eval_harness.records.documents import read_documents
from eval_harness.studies.plan import load_study
from eval_harness.studies.run import describe

PRIVATE = re.compile(rb"(?i)canary")
PAGE = """# Caf\u00e9 notes

Dr. Lee wrote this. It goes on
over Two lines, and ends like so:

```python
x = 1. Y = 2
```

1. One item.
2. Another

| a. B | c |
|---|---|
See a.Html for it. `--flag` is last.
"""
PROSE = "".join(f"Line {number} is{' very' * (number % 9)} plain. " for number in range(12))


def sentences_of(path):
    return list(read_documents(path).lap((0, 0)))


def small_probe(**options):
    rows = {"context_length": 200, "distances": [60], "examples": 2, "progress": False}
    return probe(language_model(), tokenizer=tokenizer(), **rows | options)


def test_markdown_keeps_its_lines_and_no_sentence_is_cut(tmp_path):
    assert sentences_of(write(tmp_path, {"a.md": PAGE})) == [
        " # Caf\u00e9 notes\n",
        " Dr. Lee wrote this.",
        " It goes on\n over Two lines, and ends like so:\n",
        " ```python\n x = 1. Y = 2\n ```\n",
        " 1. One item.\n",
        " 2. Another\n",
        " | a. B | c |\n",
        " |---|---|\n",
        " See a.Html for it. `--flag` is last.\n",
    ]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"It began{', and it went on' * 60}. Then it ended.", 2),
        ("\u4eca\u65e5\u306f\u6674\u308c\u3067\u3059\u3002" * 5, 5),
        ("".join(f"12:00 worker {number} started\n" for number in range(200)), 200),
        ("One\n~~~\n" + "It is\nwrapped here. " * 200 + "\nTwo\n~~~\n", 201),
    ],
    ids=["a long sentence", "no spaces", "a log", "underlined headings"],
)
def test_what_counts_as_a_sentence(tmp_path, text, count):
    assert len(sentences_of(write(tmp_path, {"a.txt": text}))) == count


def test_splitting_loses_and_adds_nothing_but_white_space(tmp_path):
    rng = random.Random(0)
    parts = ["Word", "word", ".", "?", " ", " ", "\n", "\n\n", "\t", "# ", "- ", "1. ", "```", "|", "\u3002", "x" * 900]
    for number in range(100):
        text = "".join(["a", *rng.choices(parts, k=rng.randint(0, 60))])
        found = sentences_of(write(tmp_path, {f"{number}.md": text}) / f"{number}.md")
        assert "".join("".join(found).split()) == "".join(text.split())
        assert all(re.match(r" \S", each) for each in found)


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "  \n \n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_document_is_the_same_however_it_was_saved(tmp_path, way):
    clean, saved = write(tmp_path / "clean", {"a.md": PAGE}), write(tmp_path / "saved", {"a.md": ""})
    (saved / "a.md").write_bytes(SAVED[way](PAGE))
    assert sentences_of(saved) == sentences_of(saved / "a.md") == sentences_of(clean)
    assert read_documents(saved).sha256 == read_documents(clean).sha256


@pytest.fixture
def notes(tmp_path):
    """A repository's subfolder. The private files are much longer than the public one, so a row would have them."""
    private = "The canary sang. " * 200
    files = {
        ".gitignore": "/notes/local.md\ndrafts/\n",
        "outside.md": private,
        "notes/Public.MD": PROSE,
        "notes/empty.txt": "\n",
        "notes/binary.txt": "canary\0\1\0\0\2",
        "notes/table.csv": private,
        "notes/keys.md": f"{private}\nSend it with Bearer sk-live-canary4567.\n",
        "notes/login.txt": f'password = "canary5"\n{private}',
    }
    others = ("local.md", "excluded.md", "drafts/a.md", "drafts/b.md", ".private/a.md", "node_modules/a/README.md")
    root = write(tmp_path / "repo", files | {f"notes/{name}": private for name in others})
    git(root, "init")
    write(root, {".git/info/exclude": "excluded.md\n"})
    (root / "notes" / "link.md").symlink_to(root / "outside.md")
    return root / "notes"


def test_the_notice_counts_what_was_left_out_and_why(notes):
    notice = read_documents(notes).notice
    reasons = re.search(r"Left out as (.*?)\. The", notice)[1]
    assert dict(re.findall(r"(?:, )?(.+?): (\d+)", reasons)) == {
        "files or folders that git ignores": "3",
        "neither text nor Markdown": "1",
        "hidden files or folders": "1",
        "folders of installed packages": "1",
        "links": "1",
        "binary, or in an unknown encoding": "1",
        "empty": "1",
        "files with a likely secret": "2",
    }
    assert notice.endswith("The likely secrets are at keys.md:2, login.txt:1.")


@pytest.mark.parametrize("route", ["completions", "chat"])
def test_nothing_ignored_or_secret_reaches_a_server_a_folder_or_a_push(notes, route, distgen, hub, tmp_path):
    def answer(path, request):
        return 200, {"choices": [{"text": " no", "message": {"content": "no"}, "finish_reason": "stop"}]}

    tokenizer().save_pretrained(tmp_path / "tokenizer")
    with api(answer) as (url, requests):
        server = ["--endpoint", url, "--api", route, "--tokenizer", tmp_path / "tokenizer"]
        rows = ["--context-length", 300, "--examples", 2, "--distances", 100, "--save-inputs"]
        status, _, said = distgen("probe", "served", *server, "--filler", notes, *rows, "--out", "out")
    sent = json.dumps(requests).encode()
    assert (status, b"very plain." in sent) == (0, True)
    assert "files with a likely secret: 2" in " ".join(said.split())
    assert distgen("push", "out", "lab/pushed")[0] == 0
    (pushed,) = hub.repos.values()
    stored = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(map(PRIVATE.search, [sent, *stored]))
    assert not any(re.search(rb"very plain|keys\.md", content) for content in pushed.files.values())


def test_a_named_file_with_a_secret_is_refused_without_showing_it(notes):
    with pytest.raises(UsageError, match=r"keys\.md: line 2 has a likely secret") as caught:
        small_probe(filler=notes / "keys.md")
    assert "sk-live" not in str(caught.value)
    (notes / "keys.md").write_text('password = "example5" <!-- pragma: allowlist secret -->\n')
    assert read_documents(notes / "keys.md").texts


def test_a_folder_without_documents_or_with_too_many_is_refused(notes, monkeypatch):
    with pytest.raises(UsageError, match=r"has no document .* git ignores: 2"):
        read_documents(write(notes / "more", {".gitignore": "*.md", "a.md": PROSE, "b.md": PROSE}))
    for limit, most in {"MAX_FILES": 2, "MAX_BYTES": 1000}.items():
        with monkeypatch.context() as patch, pytest.raises(UsageError, match="is past the limit"):  # noqa: PT012
            patch.setattr(documents, limit, most)
            patch.setattr(documents, "read_text", None)  # It is refused before any file is read.
            read_documents(notes)


def test_a_dry_run_warns_of_sentences_that_are_too_long_to_fill_a_row(distgen, tmp_path):
    llm = save_language_model(tmp_path / "llm")
    write(tmp_path, {"long.txt": f"It began{', and it went on' * 60}. " * 3, "short.txt": PROSE})
    said = [distgen("probe", llm, "--filler", name, "--dry-run")[2] for name in ("long.txt", "short.txt")]
    assert ["padding" in each for each in said] == [True, False]


def test_a_stored_probe_notices_a_change_in_a_document_that_its_rows_do_not_show(tmp_path):
    folder = write(tmp_path / "notes", {"a.md": PROSE * 200, "b.md": "One."})
    options = {"filler": folder, "out": tmp_path / "out"}
    first = small_probe(**options).meta.curves[0]
    write(folder, {"b.md": "\nOne.\r\n", "c.png": ""})
    assert small_probe(**options).meta.curves[0] == first
    write(folder, {"b.md": "Two."})
    assert small_probe(filler=folder).meta.curves[0].inputs_sha256 == first.inputs_sha256
    with pytest.raises(UsageError, match="the text of notes has changed"):
        small_probe(**options)


def test_a_folder_of_cut_sentences_opens_and_is_neither_continued_nor_taken_for_the_same_rows(tmp_path):
    """An earlier release made the folder from the same file."""
    old = shutil.copytree(ROOT / "tests" / "data" / "format3_cut_sentences", tmp_path / "old")
    options = {"filler": write(tmp_path, {"a.txt": PROSE}) / "a.txt", "out": old}
    with pytest.raises(UsageError, match="an earlier release cut it into other rows"):
        small_probe(**options)
    assert "the filler's text" in " ".join(compare(old, small_probe(filler=options["filler"])).notes)


def test_a_wrong_filler_for_training_is_blamed(tmp_path):
    on_text = {"task.probe": "key_value", "model.pretrained": str(save_language_model(tmp_path / "llm"))}
    for study in ({"task.name": "full_copy"}, on_text):
        with pytest.raises(UsageError, match=r"train\.filler: .*'nois'"):
            load_study(study, ["train.filler=nois"])


def test_a_study_knows_the_folders_beside_it_by_their_content(tmp_path):
    llm = save_language_model(tmp_path / "llm")
    study = f"model.pretrained: {llm}\ntask.probe: key_value\ntask.filler: a\ntrain.filler: b\neval.examples: 1"
    home = write(tmp_path / "home", {"study.yaml": study, "a/a.md": PROSE, "b/b.md": PROSE})

    def recorded():
        settings = describe(load_study(home / "study.yaml").runs[0]).settings
        assert str(home) not in json.dumps(settings)
        return settings["task"], settings["train"]

    before = recorded()
    write(home, {"a/new.md": "More."})
    between = recorded()
    write(home, {"b/new.md": "More."})
    assert before[0] != between[0] == recorded()[0]
    assert before[1] == between[1] != recorded()[1]


@pytest.mark.parametrize("command", [["audit", "--tokenizer", "llm"], ["probe", "llm", "--data"]])
def test_documents_given_as_records_are_sent_to_the_filler(command, distgen, tmp_path):
    save_language_model(tmp_path / "llm")
    status, _, errors = distgen(*command, ROOT / "docs")
    assert (status, "give the folder to probe as --filler" in errors) == (2, True)
