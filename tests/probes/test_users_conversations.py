"""A user's own conversations: as filler in whole turns, and as records that keep their roles."""

import json
import random
import re
import shlex

import pytest
from chats import chat_server, rendered, require_valid, tokens_between, with_template
from language import language_model, read_items, save_language_model
from support import ROOT
from test_agents import KEEP_LAST_TURNS, run
from test_layout import branches
from test_roles import check_rows, layout

from eval_harness import UsageError, explain, probe
from eval_harness.probing.rows.users_turns import split_turns, whole_turn
from eval_harness.records.conversations import Call, Message

FAULTS = ROOT / "tests" / "data" / "faults"
KEY = "AKIA" + "IOSFODNN7EXAMPLQ"


def calling(text, *names):
    calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": '{"n": 1}'}} for name in names]
    results = [{"role": "tool", "tool_call_id": name, "content": f"{name} went well"} for name in reversed(names)]
    return [{"role": "assistant", "content": text, "tool_calls": calls}, *results]


def said(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


def chats(count=24):
    """Each turn has a number of its own. Some have two calls at once, and some spell a template's token."""
    rng = random.Random(0)
    for number in range(count):
        asked, answered = said(f"Ask {number}a" + " so" * rng.randrange(9), "Yes <|shut|>" + " no" * rng.randrange(9))
        calls = calling(None, "find") if number % 2 else calling("Wait.", "find", "open")
        yield [{"role": "system", "content": "Private."}, asked, *calls, answered, *said(f"Ask {number}b", "Fine.")]


def write(path, conversations, line_end="\n", start=""):
    path.write_text(start + "".join(json.dumps({"messages": each}) + line_end for each in conversations), newline="")
    return path


@pytest.mark.parametrize(
    ("name", "family", "plain"),
    [("key_value", "qwen", []), ("tool_result", "llama", ["tools_as_text"]), ("system_instruction", "harmony", [])],
)
def test_facts_stand_between_the_whole_turns_of_a_file(name, family, plain, tmp_path):
    words = with_template(family)
    made = layout(name, words, 1500, filler=write(tmp_path / "chats.jsonl", chats()), examples=2, decoys=1)
    arrangement = check_rows(made, [made.nearest, made.nearest + 100, made.largest])
    assert arrangement.contexts[0].conversation.template.plain == plain
    for context, branch in branches(arrangement):
        messages = context.messages(branch)
        require_valid({"model": ""} | context.request(branch)._asdict())
        text = " ".join(each["content"] or "" for each in messages)
        asked = re.findall(r"Ask (\d+.)", text)
        assert len(set(asked)) == len(asked) == text.count("Yes < |shut|>") + text.count("Fine.")
        assert "Private" not in text
        if branch.distance == made.largest:
            assert branch.columns["real_between"] > 0.7 * branch.distance


@pytest.mark.parametrize("name", ["code", "latest_value", "two_hop", "selective_list"])
def test_every_kind_of_probe_has_exact_distances_among_turns(name, tmp_path):
    words = with_template("smol")
    made = layout(name, words, filler=write(tmp_path / "chats.jsonl", chats(8)), examples=2, decoys=1, shots=1)
    for context, branch in branches(made.arrange([300])):
        text = rendered(words, *context.request(branch)) + branch.question.cue
        assert context.row(branch)[: branch.answer_start] == words.encode(text, add_special_tokens=False)
        if branch.distance:
            source = words.decode(context.ids[slice(*branch.source_span)])
            assert re.findall(r"\w+", words.decode(branch.answer))[-1] in source
            assert tokens_between(words, text, source, branch.question.text) == 300


def test_documents_supply_the_text_of_turns(tmp_path):
    sentences = [f"Part {number} is{' very' * (number % 7)} plain." for number in range(200)]
    (tmp_path / "notes.md").write_text(" ".join(sentences))
    made = layout("instruction", with_template("gemma"), filler=tmp_path / "notes.md", examples=2, decoys=1)
    for context, branch in branches(check_rows(made, [600])):
        own = [each["content"] for each in context.messages(branch) if "Part" in each["content"]]
        assert len(own) > 20
        assert set(own) <= set(sentences)


def test_a_turn_with_a_key_of_the_block_is_passed_over(tmp_path):
    plain = layout("instruction", with_template("smol"), examples=2, decoys=1)
    key = plain.arrange([300]).contexts[0].branches[0].question.text.split()[-1]
    path = write(tmp_path / "chats.jsonl", [said(f"My {key if n % 2 else 'word.'} {n}", "So.") for n in range(40)])
    made = layout("instruction", with_template("smol"), filler=path, examples=2, decoys=1)
    text = made.tokens.text(made.arrange([300]).contexts[0].ids)
    assert ("My word." in text, f"My {key}" in text) == (True, False)


def test_a_conversation_with_a_secret_is_never_sent_and_is_named(tmp_path, distgen):
    hidden = [said("Canary.", "Yes.", f"Use {KEY} for it.", "Yes."), [*said("Canary."), *calling(None, "find")]]
    hidden[1][1]["tool_calls"][0]["function"]["arguments"] = json.dumps({"code": 'password = "h8Zq31vvk"'})
    path = write(tmp_path / "chats.jsonl", [*chats(4), *hidden])
    with_template("qwen").save_pretrained(tmp_path / "words")
    flags = ["--filler", path, "--examples", 2, "--distances", 300, "--decoys", 1, "--out", tmp_path / "out"]
    with chat_server() as (url, requests):
        status, output, errors = distgen("probe", "m", "--endpoint", url, "--tokenizer", tmp_path / "words", *flags)
    assert (status, "Ask" in str(requests), "Canary" in str(requests)) == (0, True, False)
    assert "2 in all: line 5, line 6" in " ".join(errors.split())
    assert "whole turns of chats.jsonl make up" in " ".join(output.split())


def test_a_file_as_windows_saves_it_gives_the_same_rows(tmp_path):
    paths = write(tmp_path / "a.jsonl", chats(6)), write(tmp_path / "b.jsonl", chats(6), "\r\n\r\n", "\ufeff")
    one, two = (layout("key_value", with_template("smol"), filler=path, examples=1).arrange([600]) for path in paths)
    assert one.contexts[0].ids == two.contexts[0].ids


def test_any_sequence_of_messages_becomes_valid_turns_that_lose_no_text():
    rng = random.Random(0)
    for _ in range(100):
        messages = []
        for number in range(rng.randint(1, 9)):
            role = rng.choice(["user", "assistant", "assistant", "tool", "observation"])
            calls = [Call(rng.choice("ab"), "a.b", f"x{number}{n}") for n in range(rng.randrange(3))]
            messages.append(Message(role, f"t{number}", tuple(calls * (role == "assistant")), rng.choice("ab")))
        numbers = iter(range(100))
        turns = [each for at in split_turns(messages) for each in whole_turn(messages[at.start : at.stop], numbers)]
        tools = [{"type": "function", "function": {"name": name}} for name in ("a_b", "tool")]
        require_valid({"model": "", "messages": turns, "tools": tools})
        given = re.findall(r"[tx]\d+", " ".join(each.counted_text for each in messages))
        assert sorted(re.findall(r"[tx]\d+", json.dumps(turns))) == sorted(given)


PLACES = {
    "user": lambda fact: said(f"Listen. {fact} That is all.", "Yes."),
    "result": lambda fact: [
        *said("Look."),
        *calling(None, "find")[:1],
        tool(f'"{fact}" <|shut|>'),
        said("", "Yes.")[1],
    ],
    "arguments": lambda fact: [*said("Save."), saving(fact), tool("ok"), said("", "Yes.")[1]],
}


def tool(text):
    return {"role": "tool", "tool_call_id": "find", "content": text}


def saving(fact):
    function = {"name": "find", "arguments": json.dumps({"text": fact, "n": 2})}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": "find", "function": function}]}


def labelled(count=12):
    for number in range(count):
        name, tag = f"Depot{'abcdefghijklmnop'[number]}", f"KX{4100 + number}"
        source = list(PLACES.values())[number % 3](f"The tag of {name} is {tag}")
        chatter = said(f"Chat {number}.", "So it is.", f"More {number}.", "So it is.")
        yield [{"role": "system", "content": f"Be brief, {number}."}, *source, *chatter, *said(f"Tag of {name}?", tag)]


def tag_for(messages):
    name = re.search(r"Tag of (\w+)", messages[-1]["content"])
    found = name and re.search(rf"tag of {name[1]} is (\w+)", json.dumps(messages))
    return found[1] if found else "unknown"


@pytest.mark.parametrize("family", ["llama", pytest.param("gemma", marks=pytest.mark.slow)])
def test_labelled_conversations_keep_their_roles_at_exact_distances(family, tmp_path):
    words, rows = with_template(family), {"examples": 3 * 2, "distances": [400, 600], "context_length": 1400}
    with chat_server(tag_for, words) as (url, _):
        found = run(
            url,
            family,
            data=write(tmp_path / "chats.jsonl", labelled()),
            out=tmp_path / "out",
            save_inputs=True,
            **rows,
        )
    assert (found.results["exact_match"].tolist(), found.summary["floor"][0]) == ([1, 1], 0)
    assert (found.meta.curves[0].left_out, found.summary["decoys"][0]) == ({}, 3)
    assert {example % 3 for example in found.items["example"]} == {0, 1, 2}
    roles = {each["role"] for item in read_items(tmp_path / "out") for each in item["messages"]}
    assert roles - {"user", "assistant"} == ({"system", "tool"} if family == "llama" else set())
    for item in read_items(tmp_path / "out"):
        require_valid({"model": "", "messages": item["messages"], "tools": item["tools"]})
        text = rendered(words, item["messages"], item["tools"])
        assert (len(item["input_ids"]), item["prompt_tokens"]) == (1400, item["sent_tokens"])
        assert item["messages"][0]["content"].startswith(f"Be brief, {item['example']}.")
        assert text.count(item["answer"]) == (not item["control"])
        if not item["control"]:
            assert tokens_between(words, text, item["answer"], "Tag of") == item["distance"]


@pytest.mark.slow
def test_records_can_be_compacted_and_joined_into_one_text_beside_their_conversations(tmp_path):
    variants = {"short": {"compact": KEEP_LAST_TURNS}, "flat": {"roles": "none"}}
    rows = {"data": write(tmp_path / "chats.jsonl", labelled()), "examples": 2, "isolated": True, "shots": 0}
    with chat_server(tag_for) as (url, requests):
        found = run(url, variants=variants, distances=[100, 700], **rows)
    assert found.results["exact_match"].tolist() == [1, 1, 1, 0, 1, 1]
    assert len(requests[-1]["messages"]) == 1
    (warning,) = (each for each in found.content().caveats if "without its roles" in each)
    assert warning.startswith("The records that served, flat was given")


@pytest.mark.slow
def test_a_source_in_the_result_that_follows_the_question_can_be_explained():
    options = {"tokenizer": with_template(None), "examples": 2, "shots": 0, "progress": False}
    model = language_model()
    model.resize_token_embeddings(4010, mean_resizing=False)
    found = explain(model, data=FAULTS / "anthropic_answer_in_result.jsonl", context_length=1200, **options)
    assert {curve.prompt for curve in found.meta.curves} == {"conversation"}
    assert not found.failed
    with pytest.raises(UsageError, match=r"0 is too near .* or --roles none"):
        probe(model, data=FAULTS / "anthropic_answer_in_result.jsonl", distances=[0], **options)


@pytest.mark.slow
def test_the_probe_that_an_audit_of_conversations_advises_can_be_planned(tmp_path, distgen):
    model = save_language_model(tmp_path / "model", "llama")
    output = distgen(
        "audit",
        write(tmp_path / "chats.jsonl", labelled()),
        "--tokenizer",
        model,
        "--context-length",
        1024,
        "--out",
        tmp_path / "audit",
    )[1]
    (command,) = re.findall(r"distgen probe .*", output)
    status, output, errors = distgen(*shlex.split(command)[1:], "--examples", 2, "--dry-run")
    assert (status, errors) == (0, "")
    assert "Be brief" in output
