"""Shapes that are easy to misread. The files in tests/data/faults are invented and model-written."""

import json
import re

import datasets
import pytest
from support import ROOT
from test_shapes import read

from eval_harness import UsageError
from eval_harness.records.columns import Columns
from eval_harness.records.sources import Data

FAULTS = ROOT / "tests" / "data" / "faults"
RIVERS, LAKES = ["Tessel", "Murn", "Avel"], ["Lake Purrow", "Lake Ennis", "Lake Caddo"]
BOTH = [answer for pair in zip(RIVERS, LAKES, strict=True) for answer in pair]


def records(path, **columns):
    return list(Data(str(FAULTS / path), Columns(**columns)).records())


def sources(found):
    return [record.context[slice(*record.source)] for record in found]


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("several_questions.jsonl", {}, BOTH),
        ("turns_qa.json", {}, BOTH),
        ("turns_qa.json", {"question": "questions.input_text", "answer": "answers.input_text"}, BOTH),
        ("label_on_own_line.jsonl", {}, RIVERS),
        ("parts_with_value.jsonl", {}, RIVERS),
        ("keyed_by_id.json", {}, RIVERS),
    ],
)
def test_each_question_finds_its_source(name, columns, expected):
    found = records(name, **columns)
    assert sources(found) == expected
    assert found[0].question == "On which river does Kelm stand?"
    assert found[0].question_first == name.startswith("label")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_several_questions_pair_up_in_a_table_too(suffix, tmp_path):
    table = datasets.Dataset.from_list(json.loads((FAULTS / "turns_qa.json").read_text())["data"])
    getattr(table, f"to_{suffix}")(tmp_path / f"a.{suffix}")
    assert sources(records(tmp_path / f"a.{suffix}")) == BOTH


def test_lists_that_do_not_pair_up_are_refused(tmp_path):
    with pytest.raises(UsageError, match="'questions' lists 2 questions, and the row has 3"):
        read([{"context": "a b c", "questions": ["A?", "B?"], "answers": ["a", "b", "c"]}], tmp_path)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            {"questions": ["Who?", "When?"], "answers": {"input_text": ["Anna", "noon"], "answer_start": [0, 13]}},
            ["Anna", "noon"],
        ),
        (
            {"questions": ["Who?", "When?"], "answers": ["she", "12"], "evidence": ["Anna", "at noon"]},
            ["Anna", "at noon"],
        ),
        ({"question": "Who?", "queries": ["a", "b"], "answers": ["Anna", "Ann"]}, ["Anna"]),
    ],
)
def test_lists_pair_up_however_they_are_stored(cells, expected, tmp_path):
    found = read([{"context": "Anna came at noon."} | cells], tmp_path)
    assert (sources(found), found[0].question) == (expected, "Who?")


def test_an_answers_marked_span_is_its_source():
    assert sources(records("turns_with_spans.json")) == ["The barge was green.", "Later a green parrot flew by."]


@pytest.mark.parametrize("key", ["qa", "Quiz", "questions"])
def test_questions_with_their_answers_may_lie_under_any_key(key, tmp_path):
    pairs = [{"question": "Who?", "answer": "Anna"}, {"question": "When?", "answer": "noon"}]
    assert sources(read([{"context": "Anna came at noon.", key: pairs}], tmp_path)) == ["Anna", "noon"]


def test_worked_examples_beside_a_question_are_no_records(tmp_path):
    row = {"context": "Anna came.", "question": "Who?", "answer": "Anna", "demos": [{"question": "A?", "answer": "a"}]}
    assert sources(read([row], tmp_path)) == ["Anna"]


def test_sessions_are_one_context_with_their_marked_turn():
    found = records("sessions.json")
    assert sources(found) == LAKES[: len(found)]
    assert found[0].context.endswith("Enjoy the fair.")


@pytest.mark.parametrize(
    "name", ["label_answer.jsonl", "label_answer_long.jsonl", "options_in_prompt.jsonl", "options_in_instruction.jsonl"]
)
def test_a_label_or_an_option_has_no_distance(name):
    assert {(record.status, record.source) for record in records(name)} == {("yes_no", None)}


@pytest.mark.parametrize(
    ("context", "answer", "status"),
    [
        ("It rained.\nA) wet\nB) dry", "wet", "yes_no"),
        ("Classify it as sport, news, travel. The match was close.", "news", "yes_no"),
        ("Document [1]: Rain.\nDocument [2]: Sun.", "Document [2]", "yes_no"),
        ("It is one of the towns on the Tessel, and holds a fair.", "Tessel", "ok"),
        ("Page\u00a01: Rain.\nPage\u00a02: Sun.", "Page 2", "yes_no"),
        ("They grow barley, oats or rye.", "oats", "ok"),
        ("Was it red or blue? It was blue.", "blue", "repeated"),
        ("They met in Room 12. It was cold.", "Room 12", "ok"),
        ("She paid 3 for the rope, and left.", "3", "ok"),
        ("Anna: I keep the key.\nTom: Good.", "Anna", "ok"),
    ],
)
def test_only_what_is_chosen_counts_as_a_choice(context, answer, status, tmp_path):
    assert read([{"context": context, "question": "Which is it?", "answer": answer}], tmp_path)[0].status == status


def test_the_advice_of_a_refusal_works():
    with pytest.raises(UsageError, match="no column holds the answer") as refusal:
        records("prompt_other_answer.jsonl")
    part, column = re.search(r"--(\w+)-column.* (\w+)\.$", str(refusal.value)).groups()
    assert sources(records("prompt_other_answer.jsonl", **{part: column})) == ["4100", "4137", "4174"]
