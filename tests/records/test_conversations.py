"""One conversation, in each published format, gives one record. Its files in tests/data/faults are model-written."""

import json
import random

import datasets
import pytest
from language import tokenizer
from test_faults import FAULTS, records, sources

from eval_harness import UsageError, audit
from eval_harness.records.conversations import Call, Message, read_conversation

RULE, ASKED, RESULT = "The gate word is KX-41.", "What is the gate word?", "Shelf 1 holds rope."
ARGUMENTS = '{"hall": 1.50, "names": ["Ünal"]}'
CALL = {"id": "t1", "type": "function", "function": {"name": "look", "arguments": ARGUMENTS}}
CHAT = [
    {"role": "developer", "content": RULE},
    {
        "role": "user",
        "content": [{"type": "text", "text": "List it."}, {"type": "image_url", "image_url": {"url": ""}}],
    },
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "t1", "content": RESULT},
    {"role": "user", "content": ASKED},
    {"role": "assistant", "content": "KX-41"},
]
ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": "List it."}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "function_call", "call_id": "t1", "name": "look", "arguments": ARGUMENTS},
    {"type": "function_call_output", "call_id": "t1", "output": RESULT},
    {"type": "message", "role": "user", "content": ASKED},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "KX-41"}]},
]
USE = {"type": "tool_use", "id": "t1", "name": "look", "input": "ARGUMENTS"}
BLOCKS = [
    {"role": "user", "content": "List it."},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, USE]},
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": RESULT}]},
            {"type": "text", "text": ASKED},
        ],
    },
    {"role": "assistant", "content": [{"type": "text", "text": "KX-41"}]},
]
LINES = {
    "chat": [{"messages": CHAT}],
    "chat under another name": [{"id": "a", "trace": CHAT}],
    "a bare list": [CHAT],
    "responses": [{"instructions": RULE, "input": ITEMS[:-1], "output": [ITEMS[1], ITEMS[-1]]}],
    "responses with no output": [{"instructions": RULE, "input": ITEMS}],
    "anthropic": [{"system": [{"type": "text", "text": RULE}], "messages": BLOCKS}],
    "a message a line": CHAT,
    "events": [{"type": "summary"}, *({"type": "turn", "message": each} for each in [CHAT[0], *BLOCKS])],
    "events in one list": [[{"message": each} for each in CHAT]],
    "events of responses": [{"payload": each} for each in [{"type": "token_count"}, CHAT[0], *ITEMS]],
}


def saved(lines, folder, opening="", ending="\n"):
    text = opening + "".join(json.dumps(line).replace('"ARGUMENTS"', ARGUMENTS) + ending for line in lines)
    (folder / "log.jsonl").write_bytes(text.encode())
    return folder / "log.jsonl"


@pytest.mark.parametrize("spelling", [{}, {"opening": "\ufeff\r\n", "ending": "\r\n\r\n"}], ids=["plain", "windows"])
@pytest.mark.parametrize("form", LINES)
def test_every_format_gives_the_same_record(form, spelling, tmp_path):
    (record,) = records(saved(LINES[form], tmp_path, **spelling))
    assert record.context == "\n\n".join([RULE, "List it.", ARGUMENTS, RESULT])
    assert (record.question, sources([record])) == (ASKED, ["KX-41"])
    messages, asking, source = record.conversation
    assert [message.role for message in messages] == ["system", "user", "assistant", "tool", "user"]
    assert (asking, source) == (4, ((0, RULE.index("KX-41"), len(RULE) - 1),))


@pytest.mark.parametrize("seed", range(20))
def test_a_record_knows_the_message_that_holds_its_source(seed, tmp_path):
    rng = random.Random(seed)
    roles = [*rng.choices(["user", "assistant", "tool"], k=4), "user", *["tool"] * rng.randrange(2)]
    texts = [rng.choice(["", RESULT, f"{RESULT}\n{RESULT}"]) for _ in roles]
    holder = rng.choice([0, 1, 2, 3, len(roles) - 1])
    texts[holder] += f" {RULE}"
    texts[4] = rng.choice([f"{ASKED}\n{texts[4]}", f"{texts[4]}\n{ASKED}"])
    turns = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    (record,) = records(saved([{"messages": [*turns, CHAT[-1]]}], tmp_path))
    start = record.conversation.messages[holder].text.index("KX-41")
    assert record.conversation.source == ((holder, start, start + 5),)


def test_each_call_keeps_its_result():
    blocks = json.loads(json.dumps(BLOCKS).replace('"ARGUMENTS"', json.dumps(ARGUMENTS)))
    expected = [Message("assistant", "", (Call("t1", "look", ARGUMENTS),)), Message("tool", RESULT, call_id="t1")]
    assert [read_conversation(each)[1:3] for each in (CHAT[1:], ITEMS, blocks)] == [expected] * 3


def test_a_table_of_conversations_gives_the_same_records(tmp_path):
    rows = [json.loads(line) for line in (FAULTS / "openai_tool_call.jsonl").read_text().splitlines()]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "a.parquet")
    assert [each.context for each in records(tmp_path / "a.parquet")] == [
        each.context for each in records("openai_tool_call.jsonl")
    ]


@pytest.mark.parametrize(
    ("turn", "named"),
    [
        ({"role": "user", "content": [{"type": "web_page", "body": "Text."}]}, "block of the type 'web_page'"),
        ({"type": "teleport_call", "action": {}}, "is of the type 'teleport_call'"),
        ({"role": "model", "parts": [{"text": "Text."}]}, "has the keys role, parts, and no content"),
        ({"role": "assistant", "tool_calls": ["look"]}, "not a mapping"),
    ],
)
def test_what_is_not_known_is_refused_with_what_is_read(turn, named, tmp_path):
    with pytest.raises(UsageError, match=f"{named}.*These are read: OpenAI"):
        records(saved([{"messages": [turn, *CHAT]}], tmp_path))


def test_of_two_conversations_in_a_row_one_can_be_named(tmp_path):
    path = saved([{"chosen": CHAT, "rejected": CHAT[:-1]}], tmp_path)
    with pytest.raises(UsageError, match="Name it with --context-column"):
        records(path)
    assert sources(records(path, context="chosen")) == ["KX-41"]


def distances(name):
    return audit(FAULTS / name, tokenizer=tokenizer(), progress=False).distances["distance"]


def test_results_and_arguments_count_toward_the_distance():
    results = distances("openai_tool_result.jsonl")
    shelves = [record.context.count("Shelf") for record in records("openai_tool_result.jsonl")]
    assert distances("anthropic_tool_result.jsonl").tolist() == results.tolist()
    assert (results > [8 * count for count in shelves]).all()
    assert (distances("openai_tool_call.jsonl") - results).abs().max() < 20


def test_a_source_may_lie_in_a_tools_result():
    found = records("anthropic_answer_in_result.jsonl")
    assert (len(found), sources(found)[0], found[0].question_first) == (24, "KX-4100", True)


@pytest.mark.parametrize("name", ["history.traj", "session_events.jsonl"])
def test_a_file_may_hold_one_conversation(name):
    assert sources(records(name)) == ["KX-4100"]
    assert "too few" in audit(FAULTS / name, tokenizer=tokenizer(), progress=False).meta.no_command


def test_an_action_that_an_agent_repeats_has_no_source():
    assert {record.source for record in records("agent_steps.jsonl")} == {None}
