"""`probe --data`: each row is checked from its saved tokens."""

import json
import random
import re

import pytest
from language import Scripted, language_model, plain_logprob, read_items, tokenizer
from support import ROOT
from tokenizers import ByteLevelBPETokenizer, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from eval_harness import UsageError, audit, probe
from eval_harness.backends.grading import grade
from eval_harness.probing.rows.layouts.layout import LAYOUTS
from eval_harness.probing.rows.options import ProbeOptions
from eval_harness.probing.rows.selection import fitting_records
from eval_harness.records.sample import Sample
from eval_harness.records.sources import Data
from eval_harness.text.tokens import Tokens

RECORDS = [json.loads(line) for line in (ROOT / "examples/records.jsonl").read_text().splitlines()][:8]
RECORDS[0] |= {"question": "=1+1 <script> </s> <|end|>?", "context": RECORDS[0]["context"] + " </s> Fin."}
RECORDS[1] |= {"evidence": "It opens before dawn", "answer": "early"}
RECORDS[2] |= {"context": RECORDS[2]["context"] + " The MARIGOLD sank in October."}


def write(folder, records):
    (folder / "data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder / "data.jsonl"


@pytest.mark.parametrize(("style", "chat", "anchor"), [("bytes", False, "query"), ("pieces", True, "source")])
def test_rows_have_their_length_distance_and_one_answer(style, chat, anchor, tmp_path):
    model, words = language_model(), tokenizer(style)
    data = write(tmp_path, [*RECORDS, RECORDS[3] | {"answer": "nowhere"}])
    options = {"context_length": 640, "distances": [0, 40, 300], "chat": chat, "anchor": anchor, "save_inputs": True}
    results = probe(model, tokenizer=words, data=data, out=tmp_path / "out", progress=False, **options)
    assert list(results.manifest["scoring"].values()) == ["one prefill of what contexts share, queries side by side"]
    items = read_items(tmp_path / "out")
    assert sorted(item["example"] for item in items) == sorted([*range(8)] * 4)
    for item in items:
        ids, record, (query, answer) = item["input_ids"], RECORDS[item["example"]], item["query_span"]
        source = record.get("evidence", record["answer"])
        assert len(ids) == 640
        assert item["logprob"] == pytest.approx(plain_logprob(model, item), abs=1e-3)
        assert words.decode(ids[slice(*item["answer_span"])]).strip() == record["answer"]
        assert record["question"] in words.decode(ids[query:answer])
        assert (words.eos_token_id in ids, ids.count(words.convert_tokens_to_ids("<|end|>"))) == (False, 2 * chat)
        assert words.decode(ids[:query]).lower().count(source.lower()) == (not item["control"])
        if not item["control"]:
            assert words.decode(ids[slice(*item["source_span"])]).strip() == source
            assert query - item["source_span"][1] == item["distance"]
    assert "1 have no source" in (tmp_path / "out/report.html").read_text()


def test_at_its_audited_distance_a_record_is_followed_by_its_own_text(tmp_path):
    data, words = write(tmp_path, RECORDS), tokenizer()
    distance = audit(data, tokenizer=words, progress=False).distances["distance"][7]
    options = {"context_length": 400, "distances": [distance], "save_inputs": True, "progress": False}
    probe(language_model(), tokenizer=words, data=data, out=tmp_path / "out", **options)
    item = next(item for item in read_items(tmp_path / "out") if item["example"] == 7 and not item["control"])
    assert words.decode(item["input_ids"][: item["query_span"][0]]).endswith("gate was painted yellow.")


def rows_of_the_first(records, folder):
    options = {"context_length": 640, "distances": [30, 200], "save_inputs": True, "progress": False}
    probe(language_model(), tokenizer=tokenizer(), data=write(folder, records), out=folder / "out", **options)
    items = [item for item in read_items(folder / "out") if item["example"] == 0]
    return [(tokenizer().decode(item["input_ids"][: item["query_span"][0]]), item["control"]) for item in items]


def test_a_wrapped_sentence_stays_whole_and_neither_its_answer_nor_a_rival_leaks(tmp_path):
    sentence = "The U.S. Army of Dr. Ames left\nYes! Town\nin May."
    first = {"context": f"It rained. {sentence} All slept.", "question": "What was left?", "answer": "Yes! Town"}
    leak = {"context": "Ann moved to Yes! Town in June. She likes figs.", "question": "What fruit?", "answer": "figs"}
    rival = {"context": "They left Oslo.", "question": "what was left", "answer": "Oslo"}
    rows = rows_of_the_first([first, leak, rival, *RECORDS[3:6]], tmp_path)
    assert len(rows) == 3
    for text, control in rows:
        assert (text.count(sentence), text.count("Town"), text.count("Oslo")) == (not control, not control, 0)


def test_records_that_all_ask_the_same_are_refused(tmp_path):
    records = [{"context": f"Your order is {n}.", "question": "Which order?", "answer": str(n)} for n in range(20, 40)]
    with pytest.raises(UsageError, match="20 share their answer or question"):
        rows_of_the_first(records, tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_length": 64}, "8 need more than half of the context"),
        ({"context_length": 512, "distances": 500}, "500 does not fit data"),
        ({"probe": "code"}, "--probe does nothing with --data"),
        ({"data": None, "split": "test"}, "--split does nothing without --data"),
        ({"data": "missing.csv"}, "there is no file missing.csv"),
        ({"audit": "."}, "holds no finished audit"),
    ],
)
def test_bad_input(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        probe(language_model(), tokenizer=tokenizer(), progress=False, **{"data": write(tmp_path, RECORDS)} | options)


@pytest.mark.parametrize(
    ("output", "answer", "right"),
    [
        (" 1.50\nText:", " 1.50", True),
        (" 1.50", " 1", False),
        (" J. Doe.", " J. Doe", True),
        (" J. Roe", " J. Doe", False),
    ],
)
def test_a_generated_answer_may_hold_full_stops(output, answer, right):
    assert grade(output, [answer]).is_right is right


SCRIPTS = {  # letters, the space between words, and a sentence's end
    "lower case": ("abcdefghiklmnoprstu", " ", ". "),
    "Vietnamese": ("ăâđêôơưạảấầệốờứnght", " ", ". "),
    "Arabic": ("ابتثجحخدذرزسشصضطعغ", " ", "؟ "),
    "Hindi": (["का", "कि", "मी", "रे", "तो", "पु", "ल", "न", "स", "हा"], " ", "। "),
    "Thai": (["ก", "ขี", "ค่", "งู", "จั", "น้", "ม", "ร", "สิ", "หา"], "", " "),
    "Chinese": ("岛上有座灯塔被漆成深绿色很远就能看见港口每天开班船🙂", "", "。"),
}


def invented(script, rng):
    """Records of three sentences, and all of those without their white space."""
    letters, space, stop = SCRIPTS[script]
    records, known = [], set()
    for number in range(24):
        words = [["".join(rng.choices(letters, k=rng.randint(4, 5))) for _ in range(rng.randint(2, 5))] for _ in "abc"]
        texts = [space.join(each) + stop for each in words]
        question = f"{number} {words[0][0]}?"
        records.append({"context": "".join(texts), "question": question, "answer": words[1][rng.randrange(2)]})
        known |= {"".join(text.split()) for text in texts}
    return records, known


def trained_on(records, style):
    """`bytes` has tokens that straddle two characters. `pieces` spells rare characters by their bytes, like Llama 2."""
    texts = [record["context"] for record in records]
    if style == "bytes":
        core = ByteLevelBPETokenizer()
        core.train_from_iterator(texts, vocab_size=400, show_progress=False)
        return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(core.to_str()))
    core = Tokenizer(models.BPE(byte_fallback=True))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.decoder = decoders.Sequence([decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()])
    spare = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=350, special_tokens=spare, limit_alphabet=14, initial_alphabet=["\u2581"], show_progress=False
    )
    core.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(json.loads(core.to_str()) | {"added_tokens": []}))
    )


def laid_out(records, folder, words, length, **options):
    options, sample = ProbeOptions(data="data", **options), Sample(0)
    for record in Data(str(write(folder, records))).records():
        sample.add(record)
    tokens = Tokens(words, chat=False, name="tiny")
    selection = fitting_records(sample, [tokens], options, length)
    return LAYOUTS[options.layout].of_records(selection, tokens, options, length)


@pytest.mark.parametrize("anchor", ["query", "source"])
@pytest.mark.parametrize("style", ["bytes", "pieces"])
@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_are_exact_and_made_of_whole_sentences(layout, script, style, anchor, tmp_path):
    rng = random.Random(script + style + anchor)
    (records, known), length = invented(script, rng), rng.randint(900, 1100)
    words = trained_on(records, style)
    options = {"examples": 4, "shots": 1, "anchor": anchor, "layout": layout}
    decode, made = words.decode, laid_out(records, tmp_path, words, length, **options)
    distances = sorted({0, 1, 2, 7, made.largest, *rng.sample(range(made.largest), 4)})
    padding = 0
    for context in made.arrange(distances).contexts:
        for branch in context.branches:
            row, answer = context.row(branch), records[branch.example]["answer"]
            assert len(row) == length
            assert "\ufffd" not in decode(row)
            filler = decode(row[: branch.cut]).rpartition("Text:")[2]
            assert filler.count(answer) == (branch.distance is not None)
            if branch.distance is None:
                padding = max(padding, filler.count("-") + filler.count("\n"))
            rest = re.sub("|".join(map(re.escape, known)), "", re.sub(r"[\s-]", "", filler))
            if branch.distance is not None:
                assert branch.cut - branch.source_span[1] == branch.distance
                assert answer in decode(row[slice(*branch.source_span)])
            # All that may be left is the start of the source's own sentence, where the distance is too short for it.
            assert not rest or (
                answer in rest and branch.distance < 70 and any(each.startswith(rest) for each in known)
            )
    assert padding <= 3


def test_filler_brings_no_news_of_the_person_that_is_asked_about(tmp_path):
    people, records = ["Mary", "John", "Sandra", "Daniel"], []
    for number, (asked, room) in enumerate(zip(people, ["hall", "shed", "attic", "cellar"], strict=True)):
        moves = [
            f"{asked} went to the {room}.",
            f"{people[number - 1]} went to the {room}.",
            f"{people[number - 2]} left.",
        ]
        records.append({"input": " ".join(moves), "question": f"Where is {asked}?", "target": room})
    for context in laid_out(records, tmp_path, tokenizer(), 200, shots=0).arrange([90]).contexts:
        (branch,) = context.branches
        assert tokenizer().decode(context.ids).count(people[branch.example]) == (branch.distance is not None)


def test_a_record_that_the_tokenizer_cannot_spell_is_left_out(tmp_path):
    with pytest.raises(UsageError, match="24 have a source that the tokenizer drops"):
        laid_out(invented("Chinese", random.Random(0))[0], tmp_path, tokenizer("pieces"), 900)


def test_a_question_that_comes_first_stays_first_and_no_example_is_used_twice(tmp_path):
    records = [
        {"instruction": each["question"], "input": each["context"], "output": each["answer"]} for each in RECORDS[3:]
    ]
    arrangement = laid_out(records * 3, tmp_path, tokenizer(), 600, examples=15).arrange([60])
    for context in arrangement.contexts:
        (branch,) = context.branches
        text = tokenizer().decode(context.row(branch)[: branch.answer_start])
        asked = re.findall(r"Question: (.*)\nText:", text)
        assert len(set(asked)) == len(asked) == text.count("Question:") == 3
        assert asked[-1] == records[branch.example % 5]["instruction"]
        assert tokenizer().decode(branch.query) == "\nAnswer:"


def test_every_listed_answer_is_right_and_another_records_is_a_decoy(tmp_path):
    records = [
        {
            "context": f"Room {n} holds item {n * 111}.",
            "question": f"Room {n}?",
            "answers": [f"item {n * 111}", "some old thing"],
        }
        for n in range(1, 9)
    ]

    def saying(choose):
        def rule(ids):
            prompt, _, said = tokenizer().decode(ids).rpartition("Answer:")
            return tokenizer().encode(f" {choose(prompt)}\n".removeprefix(said) or "\n")[0]

        options = {"context_length": 128, "distances": [40], "examples": 2, "shots": 0, "progress": False}
        options["layout"] = "scattered"
        return probe(Scripted(rule), tokenizer=tokenizer(), data=write(tmp_path, records), **options)

    other = saying(lambda prompt: "some old thing")
    assert other.items["exact_match"].all()
    assert other.summary["decoys"][0] >= 5
    latest = saying(lambda prompt: [*re.findall(r"item \d+", prompt), ""][-2 if "item" in prompt else -1])
    assert latest.items.query("not control")["decoy"].tolist() == ["nearer"] * 2


def test_a_records_rows_prefill_their_common_start_once(tmp_path):
    model, fed = language_model(), []
    model.model.embed_tokens.register_forward_hook(lambda module, args, output: fed.append(args[0].shape[1]))
    options = {"context_length": 1024, "distances": "100-800:100", "examples": 6, "progress": False}
    probe(model, tokenizer=tokenizer(), data=write(tmp_path, RECORDS), **options)
    assert sum(fed) < 0.7 * 6 * 9 * 1024
