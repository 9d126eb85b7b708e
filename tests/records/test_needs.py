"""A row keeps all that its answer needs and no rival to it, and records about one text stay together."""

import json
import re

import pytest
from language import Scripted, read_items, tokenizer
from support import ROOT
from test_probe_data import write

from eval_harness import probe, spread
from eval_harness.finetuning.records import RecordRows
from eval_harness.records import held_out
from eval_harness.records.sources import Data
from eval_harness.text.tokens import Tokens

FAULTS = ROOT / "tests" / "data" / "faults"
TOWNS = ["Kelm", "Dask", "Orrin", "Pellow", "Varn", "Tuck", "Sorrel", "Bram", "Ulver", "Gant", "Mirk", "Noll"]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def reader(answer):
    """A model that says `answer(the last text and question)`, and ends the line."""

    def rule(ids):
        prompt, _, said = tokenizer().decode(ids).rpartition("Answer:")
        return tokenizer().encode(f" {answer(prompt.rpartition('Text:')[2])}\n".removeprefix(said) or "\n")[0]

    return Scripted(rule)


def probed(model, data, **options):
    settings = {"context_length": 400, "distances": [60, 150], "shots": 0, "progress": False}
    return probe(model, tokenizer=tokenizer(), data=data, **settings | options)


def twice_mentioned(folder):
    context = "The bell of {0} weighs {1} stone. Rooks nest above it. A song has {1} verses."
    records = [
        {
            "context": context.format(town, 700 + n),
            "question": f"What does the bell of {town} weigh?",
            "answer": 700 + n,
        }
        for n, town in enumerate(TOWNS)
    ]
    return write(folder, records)


def weight(text):
    town = re.search(r"What does the bell of (\w+)", text)
    found = town and re.search(rf"The bell of {town[1]} weighs (\d+)", text)
    return found[1] if found else "unknown"


@pytest.mark.parametrize("layout", ["block", "scattered"])
def test_a_perfect_reader_finds_an_answer_that_is_mentioned_twice(layout, tmp_path):
    options = {"layout": layout} if layout == "scattered" else {}
    results = probed(reader(weight), twice_mentioned(tmp_path), examples=6, **options)
    assert (results.results["exact_match"].tolist(), results.summary["floor"].item()) == ([1, 1], 0)


def test_spread_keeps_the_fact_of_an_answer_that_is_mentioned_twice(tmp_path):
    options = {"context_length": 128, "copies": 8, "out": tmp_path / "out", "progress": False}
    examples = lines(spread(twice_mentioned(tmp_path), tokenizer=tokenizer(), **options).path)
    assert len(examples) == 96
    assert [weight(each["prompt"]) for each in examples] == [each["completion"].strip() for each in examples]


def supporting(record):
    return [each["paragraph_text"] for each in record["paragraphs"] if each["is_supporting"]]


def test_spread_keeps_every_hop_or_counts_the_record_as_left_out(tmp_path):
    records = lines(FAULTS / "two_hops.jsonl")
    records[0]["paragraphs"][0]["paragraph_text"] += " It has a long street." * 30
    options = {"context_length": 128, "copies": 4, "out": tmp_path / "out", "progress": False}
    written = spread(write(tmp_path, records), tokenizer=tokenizer(), **options)
    examples = lines(written.path)
    assert (len(examples), list(written.left_out.values())) == (44, [4])
    assert all(text in each["prompt"] for each in examples for text in supporting(records[each["record"]]))


def test_a_probe_moves_every_hop_and_its_control_has_none(tmp_path):
    probed(reader(lambda _: "no"), FAULTS / "two_hops.jsonl", examples=4, save_inputs=True, out=tmp_path)
    records = lines(FAULTS / "two_hops.jsonl")
    for item in read_items(tmp_path):
        text = tokenizer().decode(item["input_ids"])
        assert [hop in text for hop in supporting(records[item["example"]])] == [not item["control"]] * 2


@pytest.mark.parametrize("kind", ["packed", "spread"])
def test_no_training_row_holds_a_rival_answer(kind):
    tokens, records = (
        Tokens(tokenizer(), chat=False, name="test"),
        list(Data(str(FAULTS / "same_question.jsonl")).records()),
    )
    for ids in RecordRows(tokens, records, kind, 300, seed=0)(range(24)).input_ids:
        text = tokenizer().decode(ids)
        assert (text.count("Its total is"), text.count("is from the")) in [(1, 1), (1, 0), (0, 1)]


def test_no_probe_row_holds_a_rival_answer(tmp_path):
    """Though the other records word their question otherwise."""
    questions = ["Which order?", "What is my order?"]
    records = [
        {"context": f"Your order is {n}.", "question": questions[n % 2], "answer": str(n)} for n in range(20, 40)
    ]
    model = reader(lambda text: " or ".join(re.findall(r"order is (\d+)", text)) or "none")
    results = probed(model, write(tmp_path, records), examples=4)
    assert (results.results["exact_match"].tolist(), results.summary["floor"].item()) == ([1, 1], 0)


def test_near_duplicates_of_a_tested_record_are_not_trained_on():
    records = list(Data(str(FAULTS / "near_duplicates.jsonl")).records())
    assert held_out.unrelated_to(records[:1], records) == []


def test_an_article_is_held_out_whole(tmp_path):
    records = [
        {
            "title": town,
            "context": f"Gate {n} of {town} is {town}{n}.",
            "question": f"{town} {n}?",
            "answer": f"{town}{n}",
        }
        for town in TOWNS
        for n in range(3)
    ]
    read = list(Data(str(write(tmp_path, records))).records())
    tested = held_out.hold_out(read, "all")
    sides = [{records[each.number]["title"] for each in side} for side in (tested, held_out.unrelated_to(tested, read))]
    assert [len(side) for side in sides] == [3, 9]
    assert not sides[0] & sides[1]


def test_questions_on_one_passage_do_not_count_as_independent(tmp_path):
    def width(passages):
        facts = [(TOWNS[n % 4], n, f"Hut {n} of {TOWNS[n % 4]} holds {900 + n} logs. ") for n in range(32)]
        records = [
            {
                "context": "".join(text for _, other, text in facts if other % passages == n % passages),
                "question": f"What does hut {n} of {town} hold?",
                "answer": str(900 + n),
            }
            for town, n, _ in facts
        ]
        knows_two_towns = reader(
            lambda text: 900 + (n := int(re.findall(r"does hut (\d+)", text)[-1])) * (n % 4 < 2 or 9)
        )
        curve = probed(knows_two_towns, write(tmp_path, records), distances=[60]).results
        assert curve[["n", "exact_match"]].values.tolist() == [[32, 0.5]]
        return (curve["ci_high"] - curve["ci_low"]).item()

    assert width(passages=32) < 0.36
    assert width(passages=4) > 0.65  # as Wilson's for 2 of 4


@pytest.mark.parametrize(
    ("said", "is_right"), [("7", True), ("7.", True), ("742", False), ("7.5", False), ("7th", False)]
)
def test_a_local_answer_must_end_where_the_right_one_does(said, is_right, tmp_path):
    records = [
        {"context": f"{town} has 7 wells.", "question": f"Wells of {town}?", "answer": "7"} for town in TOWNS[:2]
    ]
    records += [{"context": f"{town} is dry.", "question": f"And {town}?", "answer": "dry"} for town in TOWNS[2:]]
    spelling = [
        token for character in f" {said[0]}|{said[1:]}|\n".split("|") for token in tokenizer().encode(character)
    ]

    def rule(ids):
        written = len(tokenizer().encode(tokenizer().decode(ids).rpartition("Answer:")[2]))
        return spelling[min(written, len(spelling) - 1)]

    items = probed(Scripted(rule), write(tmp_path, records), distances=[60]).items
    assert items.query("answer == '7' and not control")["exact_match"].tolist() == [is_right] * 2
