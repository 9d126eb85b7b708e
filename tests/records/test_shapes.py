"""The layouts of public datasets. tests/data/shapes has invented, model-written records of each."""

import contextlib
import gzip
import json
import random

import datasets
import pytest
from support import ROOT
from test_audit import lines, tokenizer

from eval_harness import UsageError, audit
from eval_harness.records.columns import Columns
from eval_harness.records.sentences import sentences
from eval_harness.records.sources import Data

SHAPES = ROOT / "tests" / "data" / "shapes"
EXPECTED = {name: each for name, each in json.loads((SHAPES / "expected.json").read_text()).items() if name != "_about"}
MILL, ASKED = "The mill grinds barley. It is old.", "What does it grind?"
SAVERS = {
    "saved": lambda table, path: table.save_to_disk(path),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "a.jsonl": lambda table, path: table.to_json(path),
    "a.csv": lambda table, path: table.to_csv(path),
}


def raw(name):
    text = (
        gzip.decompress((SHAPES / name).read_bytes()).decode() if name.endswith("gz") else (SHAPES / name).read_text()
    )
    return [json.loads(line) for line in text.splitlines()] if ".jsonl" in name else json.loads(text)


def read(records, folder, **columns):
    (folder / "a.jsonl").write_text(lines(records))
    return list(Data(str(folder / "a.jsonl"), Columns(**columns)).records())


def check(path, name):
    expected = EXPECTED[name]
    for record, wanted in zip(Data(str(path)).records(), expected["records"], strict=True):
        if wanted["source"] is None:
            assert record.source is None
            continue
        (start, end), source = record.source, wanted["source"]
        if isinstance(source, list):
            assert record.context[start:end].startswith(source[0])
            assert record.context[start:end].endswith(source[-1])
        else:
            assert record.context[start:end] == source
        if "in" in wanted:
            (sentence,) = (record.context[a:b].strip() for a, b in sentences(record.context) if a <= start < b)
            assert sentence == wanted["in"]
        assert record.answer == wanted.get("answer", source)
        assert record.question == wanted.get("question_text", record.question)
        assert len(record.question) < 6 or record.question not in record.context
        assert record.question_first == (wanted.get("question", expected["question"]) == "before")


@pytest.mark.parametrize("name", EXPECTED)
def test_each_shape_gives_its_sources_however_it_is_saved(name, tmp_path):
    check(SHAPES / name, name)
    table = datasets.Dataset.from_json(str(SHAPES / name), cache_dir=tmp_path / "cache")
    for form, save in SAVERS.items():
        if (name, form) != ("squad_hindi.json", "a.csv"):  # whose one cell would be the whole file
            save(table, tmp_path / form)
            check(tmp_path / form, name)


@pytest.mark.parametrize("name", ["hotpotqa.json", "musique.jsonl", "lost_in_middle_qa.jsonl.gz", "messages.json"])
def test_a_list_of_records_may_be_a_record_of_lists(name, tmp_path):
    keys = {"context": ("title", "sentences"), "supporting_facts": ("title", "sent_id")}

    def turned(key, value):
        if key in keys:
            value = [dict(zip(keys[key], each, strict=True)) for each in value]
        is_records = isinstance(value, list) and value and isinstance(value[0], dict)
        return {inner: [each[inner] for each in value] for inner in value[0]} if is_records else value

    table = datasets.Dataset.from_list([{key: turned(key, value) for key, value in each.items()} for each in raw(name)])
    for form in ("a.parquet", "a.csv"):
        for number, each in enumerate((table, table.flatten())):
            SAVERS[form](each, tmp_path / f"{number}{form}")
            check(tmp_path / f"{number}{form}", name)


def chat(*turns, keys=("role", "content")):
    return [dict(zip(keys, turn, strict=True)) for turn in turns]


PARTS = [{"type": "image_url", "image_url": {}}, {"type": "text", "text": MILL}, {"type": "text", "text": ASKED}]
TOOL = chat(("user", ASKED), ("assistant", None), ("tool", MILL), ("assistant", "barley"))
SHAREGPT = chat(("human", f"{MILL} {ASKED}"), ("gpt", "Barley."), keys=("from", "value"))


@pytest.mark.parametrize(
    ("record", "first", "columns"),
    [
        ({"conversations": SHAREGPT}, False, {}),
        ({"messages": chat(("user", PARTS), ("assistant", [{"type": "text", "text": "barley"}]))}, False, {}),
        ({"messages": TOOL}, True, {}),
        ({"messages": chat(("user", f"{MILL}\n{ASKED}"), ("assistant", "Some grain.")), "answer": "barley"}, False, {}),
        ({"input": MILL, "question": ASKED, "target": "barley"}, False, {}),
        (
            {"user_input": ASKED, "retrieved_contexts": ["Hi.", MILL], "response": "old", "reference": "barley"},
            False,
            {},
        ),
        ({"question": ASKED, "contexts": [MILL], "answer": "old", "ground_truths": ["barley"]}, False, {}),
        ({"context": MILL, "question": ASKED, "answer": "old", "ground_truth": "barley"}, False, {}),
        ({"context": MILL, "question": ASKED, "answers": ["corn", "barley"]}, False, {}),
        ({"context": MILL, "instruction": ASKED, "response": "barley"}, True, {}),
        ({"instruction": f"{MILL}\n{ASKED}", "input": "", "output": "barley"}, False, {}),
        ({"prompt": f"Notes:\n{MILL}\n\nQuestion: {ASKED}\nAnswer:", "completion": " barley"}, False, {}),
        ({"prompt": f"Q: {ASKED}\n{MILL}", "completion": "barley"}, True, {}),
        ({"prompt": chat(("user", f"{MILL}\n{ASKED}")), "completion": chat(("assistant", "barley"))}, False, {}),
        ({"context": f"{MILL}\nQuestion: {ASKED}\nAnswer:", "question": ASKED, "answer": "barley"}, False, {}),
        ({"context": f"{ASKED}\n{MILL}", "question": ASKED, "answer": "barley"}, True, {}),
        ({"context": MILL, "question": ASKED, "answer": "barley"}, True, {"question_first": True}),
        ({"all": f"{MILL} {ASKED}", "answer": "barley"}, False, {"context": "all", "question": "all"}),
        (
            {"a": {"docs": [{"body": "barley"}, {"body": MILL}]}, "q": [{"ask": ASKED}], "gold": ["old", "barley"]},
            False,
            {"context": "a.docs.body", "question": "q.0.ask", "answer": "gold.-1"},
        ),
    ],
)
def test_other_shapes_end_their_context_where_the_question_starts(record, first, columns, tmp_path):
    (found,) = read([record], tmp_path, **columns)
    assert found.context[found.source[0] :] == "barley. It is old."
    assert (found.question, found.question_first) == (ASKED, first)


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ({"answer": "No."}, "yes_no"),
        ({"answer": False}, "yes_no"),
        ({"answer": "no", "answer_start": 2}, "ok"),
        ({"answer": "A", "choices": ["one", "two"]}, "yes_no"),
        ({"answer": "A", "question": "Which?\nA. one\nB. two"}, "yes_no"),
        ({"answer": "is", "context": [["One", ["It is."]]], "supporting_facts": [["One", 0], ["Two", 0]]}, "absent"),
        ({"answer": "A"}, "ok"),
        ({"answer": "false", "evidence": "is false"}, "ok"),
        ({"answer": "is", "answerable": False}, "no_answer"),
    ],
)
def test_a_choice_has_no_source_unless_the_record_gives_one(more, status, tmp_path):
    assert read([{"context": "A no is false.", "question": "Is it?"} | more], tmp_path)[0].status == status


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        (f"{MILL}\nName the grain.\nAnswer:", "Name the grain."),
        (f"Question: {ASKED}\n\n{MILL} Need help? Call us.", ASKED),
    ],
)
def test_labels_say_where_the_question_is(prompt, question, tmp_path):
    assert read([{"prompt": prompt, "completion": "barley"}], tmp_path)[0].question == question


def test_parts_of_an_answer_are_spanned_and_spellings_are_not(tmp_path):
    context = "One is 111. The old mill is a mill. One is 222. End."
    records = [{"input": f"{context}\nWhich?", "outputs": each} for each in (["222", "111"], ["old mill", "mill"])]
    records.append({"context": context, "question": "Which?", "answer_prefix": "", "answer": ["111", "222"]})
    found = [(each.context[slice(*each.source)], each.has_parts) for each in read(records, tmp_path)]
    assert found == [(context[7:-6], True), ("old mill", False), (context[7:-6], True)]


def test_a_file_without_questions_is_refused_for_that():
    with pytest.raises(UsageError, match=r"the question is empty in every record.*question from 'input'"):
        audit(SHAPES / "longbench_summary.jsonl", tokenizer=tokenizer("bytes"), progress=False)


def test_the_audit_says_how_it_read_and_how_little_it_measured(distgen, tmp_path):
    tokenizer("bytes").save_pretrained(tmp_path / "tokens")
    records = [{"input": f"{MILL}\n{ASKED}", "outputs": [answer]} for answer in ["barley"] * 3 + ["no", *["rye"] * 196]]
    (tmp_path / "a.jsonl").write_text(lines(records))
    status, out, _ = distgen("audit", "a.jsonl", "--tokenizer", "tokens", "--out", "out")
    assert status == 0
    assert "read as RULER (prompt from 'input', answer from 'outputs')" in out
    assert f"The mill grinds <source>barley</source>. It is old.\n<query>{ASKED}</query>" in out
    assert "only 3 of its 200 records could be measured: 196 have an answer that is not in their context, 1 are" in out
    assert ("too few for a band" in out, "\nband:" in out, "\nnever seen" in out) == (True, False, False)
    assert '<mark class="source" title="source">barley</mark>' in (tmp_path / "out/report.html").read_text()

    (tmp_path / "a.jsonl").write_text(lines(records[:3] * 7))
    found = audit(tmp_path / "a.jsonl", tokenizer=tokenizer("bytes"), progress=False)
    assert set(found.distances["distance"]) == {len(". It is old.")}
    assert found.content().verdicts[0][0] == "band"


@pytest.mark.parametrize(
    "pieces",
    [
        ["the mill grinds 1.50 tons. ", "dr. ames saw it! ", "did he?"],
        ["पुल लकड़ी से बना है। ", "वह पुराना है।"],
        ["โรงสีอยู่ริมแม่น้ำ ", "หอคอยทำจากหิน"],
        ["岛上有一座灯塔。", "它是绿色的。"] * 400,
        ["amber: 4417\n", "birch: 9052"],
    ],
    ids=["lower case", "Hindi", "Thai", "Chinese", "lines"],
)
def test_sentences(pieces):
    text = "".join(pieces)
    assert [text[start:end] for start, end in sentences(text)] == pieces


JUNK = [
    None,
    True,
    7,
    -1.5,
    "",
    " ",
    "?",
    "[",
    "[[",
    "{'a'",
    "\ud800",
    "no",
    [],
    {},
    [[]],
    [None],
    [[1, 2]],
    {"text": 5},
]
JUNK += [[{"role": 1}], {"role": "user"}, [["a", ["b"]], "c"], {"text": [], "start": [0]}, {"start": 0, "end": 99}]


def mutated(value, rng):
    """With one place, at any depth, replaced or removed."""
    if isinstance(value, dict | list) and value and rng.random() < 0.8:
        copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[key] = mutated(copy[key], rng)
        if rng.random() < 0.1:
            del copy[key]
        return copy
    return rng.choice(JUNK)


@pytest.mark.parametrize("name", EXPECTED)
def test_damaged_files_give_records_or_a_clear_error(name, tmp_path):
    rng, records, path = random.Random(name), raw(name), tmp_path / "file"
    table = datasets.Dataset.from_json(str(SHAPES / name), cache_dir=tmp_path / "cache")
    wholes = [(SHAPES / name).read_bytes()]
    for form in ("a.csv", "a.parquet"):
        SAVERS[form](table, tmp_path / form)
        wholes.append((tmp_path / form).read_bytes())
    for trial in range(150):
        data = bytearray(wholes[trial % 3])
        place = rng.randrange(len(data))
        data[place : place + rng.choice([0, 1, 9, 9999])] = rng.choice([b"", b'"', b"\n", b"[", b",", b"\xff", b"\0"])
        for content in (data, json.dumps(mutated(mutated(records, rng), rng)).encode()):
            path.write_bytes(content)
            with contextlib.suppress(UsageError):
                for record in Data(str(path)).records():
                    assert record.source is None or record.context[slice(*record.source)].strip()
