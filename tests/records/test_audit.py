"""Records with planted distances, in every form of file."""

import csv
import functools
import gzip
import io
import json
import random
import shlex
from collections import Counter

import datasets
import pandas as pd
import pytest
from language import read_items, save_language_model
from support import ROOT
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from eval_harness import UsageError, audit, probe
from eval_harness.analysis.histogram import band_of, never_seen
from eval_harness.records.sources import Data

WESTERN = ["007", "NA", "1.50", "Zoë Müller", 'the "Swan", Kent; no\tless', "null", "=1+1"]
ANSWERS = [*WESTERN, "Москва", "東京", "🙂"]


@functools.cache
def tokenizer(level):
    """A token is a UTF-8 byte, or a word between spaces, so a test can count without a tokenizer."""
    if level == "bytes":
        core = Tokenizer(models.BPE({c: i for i, c in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        core = Tokenizer(models.WordLevel({"<unk>": 0}, unk_token="<unk>"))
        core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.enable_truncation(8)
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|endoftext|>")


def planted(answers):
    rng, records, distances = random.Random(0), [], {"bytes": [], "words": []}
    for count, answer in enumerate(answers):
        words = rng.choices([" café", "\nline", ' "so",', " 10075", " NASA;", " 11.50", " <|endoftext|>"], k=3 * count)
        records.append({"context": f"Déjà vu, {answer}{''.join(words)}", "question": "Which, then?", "answer": answer})
        distances["bytes"].append(len("".join(words).encode()))
        distances["words"].append(len(words))
    return records, distances


def table(records, separator=",", ending="\n", title="", header=("context", "question", "answer")):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows([header, *(row for record in records for row in (record.values(), [], [""] * 3))])
    return (title + text.getvalue()).replace("\n", ending)


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def squad(records):
    return [record | {"answer": {"text": [record["answer"], "vu"], "answer_start": [9, 5]}} for record in records]


def nested(records):
    qas = [{"question": r["question"], "answers": [{"text": r["answer"], "answer_start": 9}]} for r in records]
    paragraphs = [{"context": r["context"], "qas": [qa]} for r, qa in zip(records, qas, strict=True)]
    return json.dumps({"version": "1.1", "data": [{"title": "t", "paragraphs": paragraphs}]}, indent=1)


def flat(records):
    return datasets.Dataset.from_list(squad(records)).rename_column("answer", "answers")


def in_folder(records, path):
    path.mkdir()
    (path / "train.csv").write_text(table(records))
    (path / "test.csv").write_text(table(records[:1]))


FORMS = {
    "a.jsonl": lambda r: lines(r).replace('"1.50"}', "1.50}").encode(),
    "bom.jsonl": lambda r: ("\n" + lines(r)).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "lines.json": lambda r: lines(squad(r)).encode("utf-16"),
    "a.jsonl.gz": lambda r: gzip.compress(lines(r).encode()),
    "list.json": lambda r: json.dumps(r).encode(),
    "squad.json": lambda r: nested(r).encode(),
    "a.csv": lambda r: table(r).encode(),
    "excel.csv": lambda r: table(r, ";", "\r\n", "Question export, May;;\n\n").encode("utf-8-sig"),
    "cp1252.csv": lambda r: table(r, ending="\r\n", header=(" PASSAGE", "Query", "Answer Text")).encode("cp1252"),
    "unicode.txt": lambda r: table(r, "\t", "\r\n").encode("utf-16"),
    "no-bom.tsv": lambda r: table(r, "\t").encode("utf-16-be"),
}
WRITERS = {
    "a.parquet": lambda r, path: flat(r).to_parquet(path),
    "dotted.parquet": lambda r, path: flat(r).flatten().to_parquet(path),
    "numpy.csv": lambda r, path: flat(r).to_csv(path),
    "dotted.csv": lambda r, path: flat(r).flatten().to_csv(path),
    "saved": lambda r, path: flat(r).save_to_disk(path),
    "splits": lambda r, path: datasets.DatasetDict(test=flat(r[:1]), train=flat(r)).save_to_disk(path),
    "files": in_folder,
}


@pytest.mark.parametrize("form", [*FORMS, *WRITERS])
def test_planted_distances(form, tmp_path):
    records, distances = planted(WESTERN if "1252" in form else ANSWERS)
    path = tmp_path / form
    WRITERS[form](records, path) if form in WRITERS else path.write_bytes(FORMS[form](records))
    for level, expected in distances.items():
        found = audit(path, tokenizer=tokenizer(level), progress=False).distances
        assert found.to_numpy().tolist() == [[number, distance, "ok"] for number, distance in enumerate(expected)]


@pytest.mark.parametrize(
    ("more", "distance", "status"),
    [
        ({"answer": "two"}, 1, "repeated"),
        ({"answer": "two", "answer_start": 4}, 4, "ok"),
        ({"answer": "three", "answer_start": 0}, 3, "ok"),
        ({"answer": "THREE  four"}, 2, "ok"),
        ({"answer": "two", "evidence": "one two three"}, 3, "ok"),
        ({"answer": "yes", "Evidence": ["four", "one"]}, 2, "ok"),
        ({"evidence_span": [0, 8]}, 4, "ok"),
        ({"context": "five of twenty-five", "answer": "five"}, 2, "ok"),
        ({"context": "5 at -5 by 10:5", "answer": "5"}, 4, "ok"),
        ({"context": "Ann met Ann's Paris-based aunt", "answer": "Ann"}, 2, "repeated"),
        ({"context": "Ann's Paris-based aunt", "answer": "Paris"}, 1, "ok"),
        ({"evidence_start": 0, "evidence_end": 3}, 5, "ok"),
        ({"answer": "one", "evidence": "six"}, None, "absent"),
        ({"answer": "our"}, None, "absent"),
        ({"answers": {"text": [], "answer_start": []}}, None, "no_answer"),
        ({"answer": "one", "question": " "}, None, "incomplete"),
    ],
)
def test_every_record_is_counted_under_its_rule(more, distance, status, tmp_path):
    plain = {"context": "one two three four two five", "question": "?"}
    (tmp_path / "a.jsonl").write_text(lines([plain | more, plain | {"answer": "five"}]))
    found = audit(tmp_path / "a.jsonl", tokenizer=tokenizer("words"), progress=False)
    assert found.distances.to_dict("records")[0] == {"record": 0, "distance": distance, "status": status}
    assert found.problems["place"].tolist() == ["line 1"] * (status != "ok")


HEAD = 'context,question,answer\n"a\nb",q,a\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", HEAD + "a, b,q,a\n", "line 4: has more cells"),
        ("a.csv", HEAD + "a\nb,q,a\n", "line 4: has fewer cells"),
        ("a.csv", HEAD + "a,q,a\n" * 200 + '"a,q,a\n"b",q,b\n', "line 204: a quote does not close"),
        ("a.csv", HEAD + "a" * 1_000_001 + ",q,a\n", "line 4: .*a cell is past the limit of 1,000,000"),
        ("a.csv", (HEAD + "é,q,a\n").encode() + "é,q,a\n".encode("cp1252"), "not in one encoding throughout"),
        ("a.csv", (HEAD + "Москва и Петербург,где,Москва\n").encode("cp1251"), "not a text file in a known encoding"),
        ("a.csv", "passage,text,question,answer\n", "line 1: both 'passage' and 'text' could be the context"),
        ("a.csv", "body,question,answer\nb,q,b\n", "no column holds the context. Name it with --context-column"),
        ("a.csv", "context,question,answer,answer_start\nb,q,b,1.234\n", "line 2: the answer's offset is '1.234'"),
        ("a.jsonl", '{"context": "a"}\n{"context": "a",}\n', "line 2, column 1[67]: not valid JSON"),
        ("a.jsonl", lines([{"context": "a" * 1_000_001}] * 2), "line 1: the context has 1,000,001 characters"),
        ("a.jsonl", '{"body": "a", "question": "q", "answer": "a"}', "no column holds the context"),
        ("a.jsonl", '{"context": "a b", "question": "q", "evidence": [1, 2]}', "could count characters or sentences"),
        ("a.parquet", b"PAR1 and no more", "is damaged"),
        ("a.csv", "\n", "holds no records"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_ambiguous_or_too_large_is_refused_with_its_line(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UsageError, match=message):
        list(Data(str(tmp_path / name)).records())


def test_flags_name_other_columns_and_a_bare_tsv_keeps_its_quotes(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tBody\tAsk\tGold\nx\t"Hi" said "Al" once\twho\tsaid\n')
    columns = {"context_column": "body", "question_column": "ask", "answer_column": "gold"}
    found = audit(tmp_path / "a.tsv", tokenizer=tokenizer("bytes"), progress=False, **columns)
    assert found.distances["distance"].tolist() == [len(' "Al" once')]


LETTER = "Hi,\r\n\r\nThe code is 4417 today.\r\nRoom 4417 is shut."


@pytest.mark.parametrize("counted_in", [LETTER, LETTER.replace("\r", "")], ids=["crlf", "lf"])
@pytest.mark.parametrize("form", ["a.csv", "a.jsonl"])
def test_offsets_hold_whichever_line_endings_they_counted(form, counted_in, tmp_path):
    start = counted_in.index("4417")
    for more in ({"answer": "4417", "answer_start": start}, {"evidence_start": start, "evidence_end": start + 4}):
        record = {"context": LETTER, "question": "q"} | more
        text = table([record], header=list(record)) if form == "a.csv" else lines([record])
        (tmp_path / form).write_bytes(text.encode())
        found = audit(tmp_path / form, tokenizer=tokenizer("bytes"), progress=False)
        assert found.distances.to_numpy().tolist() == [[0, len(" today.\nRoom 4417 is shut."), "ok"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines([{"context": "a b", "query": "q", "answer": "a", "examples": []}] * 3)),
        ("a.tsv", 'context\tquestion\tanswer\n"Go a b\tq\ta\na b\tq\ta\na 5"\tq\ta\n'),
        ("a.csv", 'context,question,answer,evidence\na b,q,x,"[""a b""]"\na b,q,a,[]\n[1] a,q,x,[1] a\n'),
    ],
)
def test_no_record_is_lost_to_a_list_or_a_stray_quote(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert [record.status for record in Data(str(tmp_path / name)).records()] == ["ok"] * 3


def test_the_band_is_the_narrowest_span_with_nine_records_in_ten():
    rng = random.Random(0)
    for _ in range(100):
        values = [int(rng.expovariate(0.1)) for _ in range(rng.randint(1, 30))]
        spans = [(a, b) for a in values for b in values if 10 * sum(a <= v <= b for v in values) >= 9 * len(values)]
        assert band_of(Counter(values)) == min(spans, key=lambda span: (span[1] - span[0], span))
    assert never_seen(Counter([2, 4, 30, 99]), 64) == [(0, 1), (5, 29), (31, 63)]


def test_the_command_compares_keeps_text_as_text_and_names_a_probe_that_runs(distgen, tmp_path):
    model, hostile = save_language_model(tmp_path / "model", "llama"), "=1+1 <script>alert(1)</script>"
    records = [
        {"context": "so" + " a" * n, "question": hostile, "answer": "so" if n else "no"} for n in (0, 9, 9, 9, 99)
    ]
    (tmp_path / "live.jsonl").write_text(lines(records))
    words = [ROOT / "examples/records.jsonl", "--tokenizer", model, "--context-length", 512, "--out", "audit"]
    status, output, _ = distgen("audit", *words, "--against", "live.jsonl")
    assert (status, "25.0% of its 4 measured records lie outside the band" in output) == (0, True)
    assert (tmp_path / "audit/against.csv").read_text().startswith("record,distance,status\n0,,yes_no\n1,9,ok\n")
    assert f",'{hostile}," in (tmp_path / "audit/problems.csv").read_text()
    page = (tmp_path / "audit/report.html").read_text()
    assert ("<script" in page, "&lt;script&gt;" in page) == (False, True)
    assert "holds another audit" in distgen("audit", *words)[2]

    command = next(line for line in output.splitlines() if line.startswith("distgen probe"))
    assert distgen(*shlex.split(command)[1:], "--examples", 2, "--out", "probe")[0] == 0
    results = pd.read_csv(tmp_path / "probe/results.csv")
    assert results["in_band"].tolist() == [True] * 2 + [False] * (len(results) - 2)
    assert len(read_items(tmp_path / "probe")) == 2 * (len(results) + 1)
    with pytest.raises(UsageError, match="Audit the data with that model's tokenizer"):
        probe(model, tokenizer=tokenizer("bytes"), data=words[0], audit=tmp_path / "audit")
