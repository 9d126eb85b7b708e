"""Training rows of text, read back by a parser that shares no code with their writers."""

import itertools
import json
import re
from dataclasses import replace

import pytest
from language import tokenizer
from support import ROOT

from eval_harness.finetuning.generated import TRAINING_WORDS, WORDINGS, GeneratedRows
from eval_harness.finetuning.records import RecordRows
from eval_harness.probing.rows.probe import PROBES
from eval_harness.probing.rows.words import FILLER_WORDS, NAMES, PAYLOAD_WORDS
from eval_harness.records import held_out
from eval_harness.records.documents import read_documents
from eval_harness.records.sources import Data
from eval_harness.text.tokens import Tokens

RECORDS = list(Data(str(ROOT / "examples" / "records.jsonl")).records())
FACT = re.compile(r"(?:Code|The|-|Group) (\w+) (?:=|crate is tagged|->|chose) ([\w ]+)[.;]")
ASKED = re.compile(r"(\w+)(?: =| crate is tagged| ->|:)$")


def answers(tokens, ids, labels):
    """Each stretch of learned tokens, with the text before it."""
    place = 0
    for is_learned, group in itertools.groupby(labels.tolist(), key=lambda label: label != -100):
        stretch = list(group)
        if is_learned:
            assert stretch == ids[place : place + len(stretch)].tolist()
            yield tokens.text(ids[:place].tolist()), tokens.piece_text(stretch)
        place += len(stretch)


@pytest.mark.parametrize(("style", "chat"), [("bytes", False), ("pieces", True)])
@pytest.mark.parametrize("kind", ["decoys", "near"])
@pytest.mark.parametrize("length", [200, 700])
def test_every_learned_answer_is_its_keys_value(style, chat, kind, length):
    tokens = Tokens(tokenizer(style), chat=chat, name="test")
    rows = GeneratedRows(tokens, kind, length, seed=0)(range(12))
    assert rows.input_ids.shape == (12, length)
    was_latest = []
    for ids, labels in zip(rows.input_ids, rows.labels, strict=True):
        for before, answer in answers(tokens, ids, labels):
            facts, key = dict(FACT.findall(before)), ASKED.search(before)[1]
            assert facts[key] == answer.strip()
            assert {key, *answer.split()} <= set(TRAINING_WORDS)
            was_latest.append(list(facts)[-1] == key)
        assert before.count("<|assistant|>") == chat
    assert all(was_latest) if kind == "near" else sum(was_latest) < len(was_latest) / 2


@pytest.mark.parametrize("kind", ["decoys", "near"])
def test_among_documents_facts_and_queries_stand_between_whole_sentences(kind, tmp_path):
    (tmp_path / "notes.md").write_text("".join(f"Then {n}{' so' * (n * 7 % 30)}! " for n in range(500)))
    tokens = Tokens(tokenizer(), chat=False, name="test")
    rows = GeneratedRows(tokens, kind, 700, 0, WORDINGS[:1], read_documents(tmp_path))(range(6))
    assert rows.input_ids.shape == (6, 700)
    for ids in rows.input_ids.tolist():
        text = tokens.text(ids).removeprefix(WORDINGS[0].intro) + "."
        assert re.fullmatch(r"( Then \d+( so)*!\n?| Code \w+ = \w+ \w+\.| -)+", text)
        assert text.count(" -") < text.count("Then")


def test_a_row_depends_on_its_seed_and_index_alone():
    tokens = Tokens(tokenizer(), chat=False, name="test")
    for make in (
        lambda seed: GeneratedRows(tokens, "decoys", 200, seed),
        lambda seed: RecordRows(tokens, RECORDS, "spread", 200, seed),
        lambda seed: RecordRows(tokens, RECORDS, "packed", 300, seed),
    ):
        used = make(0)
        used(range(5))
        first, again, other = (rows([3]).input_ids.tolist() for rows in (make(0), used, make(1)))
        assert first == again != other


def test_probes_have_other_words_and_code_another_wording():
    assert not set(TRAINING_WORDS) & {*PAYLOAD_WORDS, *FILLER_WORDS, *(name.lower() for name in NAMES)}
    assert not {template for wording in WORDINGS for template in (wording.source, wording.cue)} & {
        *PROBES["code"].templates()
    }


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("kind", ["as_is", "spread", "packed"])
def test_a_records_answer_follows_its_question_and_its_source(kind, chat):
    tokens = Tokens(tokenizer(), chat=chat, name="test")
    rows, by_question = RecordRows(tokens, RECORDS, kind, 400, seed=0)(range(8)), {r.question: r for r in RECORDS}
    assert rows.input_ids.shape[1] <= 400
    for ids, labels in zip(rows.input_ids, rows.labels, strict=True):
        found = list(answers(tokens, ids, labels))
        assert (len(found) > 1) == (kind == "packed")
        for before, answer in found:
            record = by_question[re.findall(r"Question: (.*?\?)", before)[-1]]
            assert answer == f" {record.answer}" + ("<|end|>" if chat and answer is found[-1][1] else "\n")
            assert record.answer in before.partition("Question:")[0]


def test_whole_contexts_are_held_out_and_read_back(tmp_path):
    lines = [
        {"context": f"Ship {n} is called Vessel{n}. Its captain is Captain{n}.", "question": question, "answer": answer}
        for n in range(12)
        for question, answer in [(f"What is ship {n} called?", f"Vessel{n}"), (f"Who leads ship {n}?", f"Captain{n}")]
    ]
    lines += [line | {"context": f"It rained. {line['context']}", "question": "And?"} for line in lines[::2]]
    (tmp_path / "all.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    records = list(Data(str(tmp_path / "all.jsonl")).records())
    tested = held_out.hold_out(records, "all")
    trained = held_out.unrelated_to(tested, records)
    assert len({record.context for record in tested}) == 6
    assert len(trained) >= 12
    assert not any(test.context in train.context for test in tested for train in trained)
    assert {each.number for each in held_out.hold_out(records[::-1], "all")} == {each.number for each in tested}

    (tmp_path / "held.jsonl").write_bytes(held_out.as_lines(tested))
    again = Data(str(tmp_path / "held.jsonl")).records()
    assert [(r.context, r.question, r.answers, r.source) for r in again] == [
        (r.context, r.question, r.answers, r.source) for r in tested
    ]


@pytest.mark.parametrize(
    ("context", "is_kept"),
    [
        ("Snow fell.", False),
        ("It thawed. The oldest bridge of the town was built in 1742. It leans.", False),
        ("It thawed. The newest bridge of the town was built in 1742. Snow fell.", True),
    ],
)
def test_a_context_that_overlaps_a_tested_one_is_not_trained_on(context, is_kept):
    text = "Snow fell. The oldest bridge of the town was built in 1742. Nobody came."
    tested = replace(RECORDS[0], context=text, source=(text.index("1742"), text.index("1742") + 4))
    other = replace(RECORDS[1], context=context)
    assert held_out.unrelated_to([tested], [other]) == [other] * is_kept
