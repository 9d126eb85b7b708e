"""Conversations on a server's chat route, what scripted models make of them, and compactors."""

import re

import pytest
from chats import chat_server, facts_in, recall, require_valid, with_template
from support import ROOT

from eval_harness import UsageError, locate, probe

KEEP_LAST_TURNS = f"{ROOT / 'examples' / 'compact.py'}:keep_last_turns"
FEW = {"probe": "tool_result", "examples": 2, "decoys": 1, "distances": [300], "context_length": 1000}


def run(url, family="qwen", command=probe, **options):
    return command("served", endpoint=url, api="chat", tokenizer=with_template(family), progress=False, **options)


def test_a_server_gets_valid_conversations_and_counts_our_tokens():
    with chat_server(words=with_template("qwen")) as (url, requests):
        found = run(url, **FEW | {"probe": ["tool_result", "instruction", "system_instruction"]})
    for request in requests:
        require_valid(request)
    assert {each["role"] for request in requests for each in request["messages"]} == {
        "system",
        "user",
        "assistant",
        "tool",
    }
    assert {request["tool_choice"] for request in requests if "tools" in request} == {"none"}
    assert found.items["exact_match"].tolist() == (~found.items["control"]).tolist()
    assert found.items["prompt_tokens"].tolist() == found.items["sent_tokens"].tolist()
    assert set(found.items["status"]) == {"ok"}
    assert any("distance and length move together" in caveat for caveat in found.content().caveats)


@pytest.mark.slow
def test_a_server_whose_template_drops_calls_is_refused_with_advice_that_works():
    with chat_server(words=with_template("smol")) as (url, requests):
        with pytest.raises(UsageError, match=r"leaves out a tool's call\. Add --roles text"):
            run(url, **FEW)
        assert run(url, **FEW, roles="text").results["exact_match"].tolist() == [1]
    assert {each["role"] for each in requests[-1]["messages"]} == {"user", "assistant"}


def test_without_a_template_real_messages_are_sent_and_the_report_says_how_they_were_counted():
    with chat_server() as (url, requests):
        found = run(url, None, **FEW)
    assert "tool" in {each["role"] for each in requests[-1]["messages"]}
    assert found.summary["approximate"].all()
    assert any("their tokens were counted in a transcript" in caveat for caveat in found.content().caveats)


@pytest.mark.slow
def test_a_model_that_calls_the_tool_again_has_missed():
    again = {"content": None, "tool_calls": [{"id": "1", "function": {"name": "get_code", "arguments": "{}"}}]}
    with chat_server(lambda messages: again) as (url, _):
        found = run(url, **FEW)
    assert (found.failed, set(found.items["prediction"])) == (False, {"[It called get_code.]"})


@pytest.mark.parametrize("name", ["tool_result", "instruction"])
@pytest.mark.parametrize(
    "is_recalled",
    [lambda facts, place: place % 2, lambda facts, place: len(facts) - place <= 2],
    ids=["slot", "between"],
)
def test_a_model_that_minds_only_the_slot_or_the_look_alikes_has_a_flat_curve(name, is_recalled):
    with chat_server(lambda messages: recall(messages, is_recalled)) as (url, _):
        found = run(url, "smol", probe=name, examples=4, decoys=3, shots=0, controls=1)
    assert len(found.results) > 3
    assert set(found.results["exact_match"]) == {0.5}


def test_the_edge_of_a_model_that_keeps_the_last_turns_is_found():
    with chat_server(
        lambda messages: recall(messages, lambda facts, at: facts[at][2] < 12), with_template("smol")
    ) as served:
        found = run(served[0], "smol", locate, probe="instruction", examples=8, decoys=1)
    items = found.items
    assert items["exact_match"].tolist() == (items["turns_between"] < 12).tolist()
    assert found.verdict == "edge"
    assert items[items["exact_match"]]["distance"].max() < found.edge_high
    assert found.edge_low <= items[~items["exact_match"]]["distance"].min()
    assert found.edge_high - found.edge_low < 60


def test_a_compactor_loses_what_lies_before_its_last_turns(tmp_path, distgen):
    rows = {"probe": "instruction", "examples": 4, "decoys": 1, "distances": [150, 600, 700], "out": tmp_path}
    with chat_server(words=with_template("qwen")) as (url, requests):
        found = run(url, variants={"short": {"compact": KEEP_LAST_TURNS}}, **rows)
    assert found.results["exact_match"].tolist() == [1, 1, 1, 1, 0, 0]
    base, short = (found.items.query("variant == @name and not control") for name in ("base", "short"))
    assert short["kept"].tolist() == (short["turns_between"] < 8).tolist() == short["exact_match"].tolist()
    labels = ["distance", "example", "slot", "turns_between", "answer"]
    assert short[labels].to_numpy().tolist() == base[labels].to_numpy().tolist()
    assert short["prompt_tokens"].tolist() == short["sent_tokens"].tolist()
    assert len(requests[-1]["messages"]) == 2 * 8 + 1
    assert "100% at distance 150 and 0% at distances 600 to 700" in found.content().conclusion[0][1]
    assert "I say" in distgen("show", str(tmp_path), "--wrong")[1]


@pytest.mark.parametrize(
    ("family", "plain"),
    [pytest.param("qwen", [], marks=pytest.mark.slow), ("gemma", ["system_as_text", "tools_as_text"])],
)
def test_a_summary_in_a_system_message_reaches_the_model(family, plain):
    def summarise(messages):
        assert "tool" in {each["role"] for each in messages}  # however they are rendered
        summary = " ".join(f"Code {key} = {value}." for key, value, _ in facts_in(messages))
        return [{"role": "developer", "content": [{"type": "text", "text": summary}]}, messages[-1]]

    def from_summary(messages):
        summary, _, question = "\n\n".join(each["content"] or "" for each in messages).rpartition("\n\n")
        return recall([{"role": "user", "content": summary}, {"role": "user", "content": question}])

    with chat_server(from_summary, with_template(family)) as (url, _):
        found = run(url, family, compact=summarise, **FEW)
    assert (found.results["exact_match"].tolist(), found.meta.curves[0].plain_rendering) == ([1], plain)


def without(role):
    return lambda messages: [each for each in messages if each["role"] != role]


@pytest.mark.parametrize(
    ("compact", "problem"),
    [
        (lambda messages: None, "must be a list of one or more messages, and is None"),
        (lambda messages: ["Hello"], "message 1 of 1: must be a dict"),
        (lambda messages: messages[:-1], "must end with the user's question"),
        (lambda messages: [{"role": "human", "content": "Hi"}], "has the role 'human'"),
        (lambda messages: [{"role": "user"}], "its content must be a text"),
        (lambda messages: [{"role": "assistant", "tool_calls": [{"id": "1"}]}], "each of its tool_calls must be"),
        (without("assistant"), "is a tool's result that does not follow its call"),
        (without("tool"), "which has no result"),
        (lambda messages: messages[0]["text"], "failed with KeyError: 'text'"),
        ("nowhere.py:keep", "name a Python file and a function in it"),
    ],
)
def test_a_bad_compactor_is_refused_before_any_request(compact, problem):
    with chat_server() as (url, requests), pytest.raises(UsageError, match=f"--compact .*{re.escape(problem)}"):
        run(url, "smol", compact=compact, **FEW | {"probe": "tool_result"})
    assert requests == []


def test_a_compactor_needs_conversations():
    with chat_server() as (url, _), pytest.raises(UsageError, match="--compact needs rows that are conversations"):
        run(url, compact=KEEP_LAST_TURNS, examples=2)
