import json
import re
import tracemalloc

import numpy as np
import pytest
from language import tokenizer
from support import ROOT

from eval_harness import UsageError, audit, spread

RECORDS = ROOT / "examples" / "records.jsonl"


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.mark.parametrize(
    ("form", "style", "question_first"),
    [("prompt", "bytes", False), ("messages", "pieces", False), ("prompt", "bytes", True)],
)
def test_an_audit_finds_the_sources_spread_flat(form, style, question_first, tmp_path):
    counter = tokenizer(style)
    options = {"format": form, "copies": 8, "question_first": question_first, "progress": False}
    written = spread(RECORDS, tokenizer=counter, context_length=600, out=tmp_path, **options)
    examples, originals = lines(written.path), lines(RECORDS)
    assert (written.examples, len(examples), written.left_out) == (256, 256, {})
    for example in examples:
        original = originals[example["record"]]
        if form == "messages":
            prompt, answer = (turn["content"] for turn in example["messages"])
            length = len(counter.encode(prompt + answer))
        else:
            prompt, answer = example["prompt"], example["completion"].strip()
            length = len(counter.encode(prompt + example["completion"]))
        assert 450 < length <= 600
        assert answer == original["answer"]
        assert prompt.count(answer) == (original["context"] + original["question"]).count(answer)
        assert (prompt.index(original["question"]) < prompt.index("Text:")) == question_first

    measured = audit(written.path, tokenizer=counter, progress=False).distances["distance"].to_numpy(int)
    assert measured.tolist() == [example["distance"] for example in examples]
    counts, _ = np.histogram(measured, bins=5, range=(0, np.quantile(measured, 0.95)))
    assert counts.min() > 0.75 * counts.max()
    assert measured.max() > 400


@pytest.mark.parametrize("name", ["messages.json", "squad_hindi.json"])
def test_other_shapes_keep_their_source(name, tmp_path):
    shape = ROOT / "tests" / "data" / "shapes" / name
    written = spread(shape, tokenizer=tokenizer(), context_length=1500, out=tmp_path, copies=3, progress=False)
    for example in lines(written.path):
        assert example["evidence"] in example["prompt"]
        assert "\ufffd" not in example["prompt"]
    measured = audit(written.path, tokenizer=tokenizer(), progress=False).distances["distance"]
    assert measured.tolist() == [example["distance"] for example in lines(written.path)]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_examples(tmp_path):
    def peak(copies):
        tracemalloc.start()
        spread(
            RECORDS,
            tokenizer=tokenizer(),
            context_length=150,
            out=tmp_path / f"{copies}",
            copies=copies,
            progress=False,
        )
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # imports and caches
    assert peak(4) < 1.2 * peak(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_length": 10}, "no record .* can be spread: 32 do not fit"),
        ({"format": "chat"}, "choose from prompt, messages"),
        ({"copies": 0}, "--copies must be"),
        ({"answer_column": "reply"}, "no column 'reply'"),
    ],
)
def test_bad_input_leaves_nothing(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        spread(
            RECORDS, **{"tokenizer": tokenizer(), "context_length": 200} | options, out=tmp_path / "out", progress=False
        )
    assert not (tmp_path / "out").exists()


def test_a_users_own_file_is_never_overwritten(tmp_path):
    (tmp_path / "train.jsonl").write_bytes(RECORDS.read_bytes())
    with pytest.raises(UsageError, match="would be overwritten"):
        spread(tmp_path / "train.jsonl", tokenizer=tokenizer(), context_length=200, out=tmp_path, progress=False)
    assert (tmp_path / "train.jsonl").read_bytes() == RECORDS.read_bytes()


def test_the_command_names_a_length_that_keeps_trl_from_cutting_an_answer(distgen, tmp_path):
    tokenizer().save_pretrained(tmp_path / "tokenizer")
    words = ["--tokenizer", tmp_path / "tokenizer", "--context-length", 200, "--out", "spread"]
    status, output, _ = distgen("spread", ROOT / "examples" / "records.jsonl", *words)
    examples = lines(tmp_path / "spread" / "train.jsonl")
    longest = max(len(tokenizer().encode(each["prompt"] + each["completion"] + "</s>")) for each in examples)
    assert (status, longest <= int(re.search(r"max_length=(\d+)", output)[1])) == (0, True)
