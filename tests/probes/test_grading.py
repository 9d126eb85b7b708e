"""A reply is right if it holds the answer as whole words, and no other candidate of its row."""

import random
import re
import unicodedata

import pytest
from language import Scripted, tokenizer
from support import api
from test_chat import completion, recalled
from test_chat import run as run_chat
from test_endpoint import server, solved

from eval_harness import probe
from eval_harness.backends.grading import after_thinking, grade
from eval_harness.probing.diagnosis import token_f1

DECOYS = ["oak tree", "1234", "New South Wales"]


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ("42", "Anna is 42 years old."),
        ("Anna", "The mill belongs to Anna."),
        ("Anna", "It is Anna\u2019s."),
        ("New Amsterdam", "It was originally called New Amsterdam."),
        ("Anna Berg", "The former mayor was Anna Berg."),
        ("Jean-Luc", "Jean\u2011Luc"),
        ("1914-1918", "1914\u20131918"),
        ("-5", "It was \u22125 degrees."),
        ("1718", "1\u202f718"),
        ("1,718", "1718 guests"),
        ("1 718", "1,718"),
        ("1250", "1{,}250"),
        ("742", "**Code**\u2014742"),
        ("742", "742 100 times"),
        ("391 482", "391, 482"),
        ("office", "o\ufb03ce"),
        ("Zo\u00eb", "Zoe\u0308"),
        ("Stra\u00dfe", "STRASSE"),
        ("4821", "\u7b54\u6848\u662f4821\u3002"),
        ("\u5317\u4eac", "\u9996\u90fd\u662f\u5317\u4eac\u5e02"),
        ("\u0930\u093e\u092e", "\u0935\u0939 \u0930\u093e\u092e \u0939\u0948\u0964"),
        ("river stone", "**River stone**."),
        ("river stone", "$\\boxed{\\text{river stone}}$"),
        ("river, stone", "```python\nmill(data, river, stone)\n```"),
        ("Wales", "- Wales"),
        ("?", "The mark is ?"),
    ],
)
def test_a_reply_that_holds_the_answer_is_right(answer, reply):
    assert grade(reply, [answer], DECOYS).is_right


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        *(("4821", reply) for reply in ("148210", "48210", "4821.5", "0.4821", "-4821", "4821a", "4821,000", "")),
        *(("river stone", reply) for reply in ("river stones", "stone river", "river cat stone", "river", "oak tree")),
        ("-5", "5"),
        ("C++", "C"),
        ("Zoe", "Zo\u00eb"),
        ("\u0930\u093e\u092e", "\u0930\u093e\u092e\u093e\u092f\u0923"),
        ("end", "<|end|>"),
        ("?", "no"),
    ],
)
def test_a_reply_without_the_whole_answer_is_wrong(answer, reply):
    assert grade(reply, [answer], DECOYS).answer is None


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ("river stone", "river stone or oak tree"),
        ("river stone", "Not oak tree, but river stone."),
        ("4821", "4821\n1234"),
        ("Wales", "New South Wales"),
    ],
)
def test_a_reply_that_holds_another_candidate_too_is_ambiguous(answer, reply):
    found = grade(reply, [answer], DECOYS)
    assert (found.is_right, found.is_ambiguous) == (False, True)


def test_a_candidate_inside_the_answer_or_the_question_is_no_rival():
    assert grade("New York City", ["New York City"], ["York", "new york city"]).is_right
    assert grade("Anna lives in Oslo.", ["Oslo"], ["Anna"], question="Where does Anna live?").is_right


def test_the_rule_is_that_of_lists_of_words_however_they_are_set():
    rng, vocabulary = random.Random(0), ["oak", "oaks", "caf\u00e9", "fin", "47", "4", "\u0436\u0443\u043a"]
    outcomes = set()
    for _ in range(1500):
        answer, decoy = (rng.sample(vocabulary, 2) for _ in range(2))
        words = rng.choices([*vocabulary, *answer, *answer, *decoy], k=8)
        pairs = [words[place : place + 2] for place in range(7)]
        spelt = (rng.choice([str.upper, str.title, str])(word).replace("fi", "\ufb01") for word in words)
        reply = "".join(word + rng.choice([" ", "\n", "; ", "** ", "\u00a0", " \u2014 "]) for word in spelt)
        found = grade(unicodedata.normalize(rng.choice(["NFC", "NFD"]), reply), [" ".join(answer)], [" ".join(decoy)])
        assert (found.answer is not None, found.has_rival) == (answer in pairs, decoy != answer and decoy in pairs)
        outcomes.add((found.is_right, found.is_ambiguous))
    assert len(outcomes) == 3


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("[THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("<reasoning>", "</reasoning>"),
        ("\u25c1think\u25b7", "\u25c1/think\u25b7"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("analysis", "assistantfinal"),
    ],
)
def test_thinking_is_passed_over(opening, closing):
    assert after_thinking(f"{opening}Oak tree?{closing}river stone") == "river stone"
    assert after_thinking(f"Oak tree?{closing}river stone") == "river stone"
    assert after_thinking(f"{opening}River stone") is None


def test_ambiguous_replies_are_counted_and_shown_and_the_score_is_given_both_ways(distgen, tmp_path):
    def hedges_when_far(path, request):
        message = request["messages"][0]["content"]
        values = re.findall(r"Code \w+ = ([ \w]+)\.", message)
        is_far = re.search(r"Code (\w+) = .{200,} What is code \1", message)
        return completion(" or ".join(values) if is_far else recalled(message), None)

    with api(hedges_when_far) as (url, _):
        results = run_chat(url, api="chat", shots=0, distances=[30, 80], examples=8, out=tmp_path / "out")
    assert results.results[["exact_match", "ambiguous"]].values.tolist() == [[1, 0], [0, 8]]
    both_ways = "8 of 16 replies are ambiguous.* 0.50 with those counted as wrong, and 1.00 with them counted as right"
    assert re.search(both_ways, (tmp_path / "out" / "report.html").read_text())
    assert distgen("show", "out", "--wrong")[1].count("  ambiguous: it holds both") == 8


@pytest.mark.parametrize(
    ("writes", "is_right"),
    [("{}.", True), ("{} is it.", True), ("{}s.", False), ("{}{other}.", False), ("{other}.", False)],
)
def test_a_local_model_and_a_server_that_write_the_same_get_the_same_grades(writes, is_right):
    def continuation(prompt):
        facts = dict(re.findall(r"Code (\w+) =([ \w]+)\.", prompt))
        value = facts.pop(prompt.split()[-2], " unknown")
        return writes.format(value, other=next(iter(facts.values()), ""))

    def next_token(ids):
        for start in range(len(ids), 0, -1):
            if (prompt := tokenizer().decode(ids[:start])).endswith("="):
                words = continuation(prompt)
                pieces = [token for piece in re.findall(r" ?\w+(?=s\.)| ?\w+|\.", words) for token in encode(piece)]
                return [*pieces, 1][min(len(ids) - start, len(pieces))]
        return 1

    encode = tokenizer().encode
    rows = {"tokenizer": tokenizer(), "context_length": 128, "distances": [40], "examples": 4, "shots": 0}
    local = probe(Scripted(next_token), progress=False, **rows)
    with server(lambda prompt, _: (200, solved(prompt)[1] | {"choices": [{"text": continuation(prompt)}]})) as (url, _):
        served = probe("served", endpoint=url, progress=False, **rows)
    for results in (local, served):
        assert results.items.query("not control")["exact_match"].tolist() == [is_right] * 4


@pytest.mark.parametrize(
    ("prediction", "f1"),
    [("The Denver Broncos.", 1), ("Denver", 2 / 3), ("Broncos of Denver\nDenver", 0.8), ("", 0), ("the Panthers", 0)],
)
def test_token_f1_is_squads(prediction, f1):
    assert token_f1(prediction, ["Denver Broncos", "Colorado"]) == pytest.approx(f1)
