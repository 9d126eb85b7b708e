"""How far back the assistant reaches in a log with no labels. The logs here are made up, in the shapes of real ones."""

import gzip
import json
import random
import re
import shlex

import datasets
import pandas as pd
import pytest
from language import save_language_model, tokenizer
from support import ROOT
from test_faults import FAULTS

from eval_harness import UsageError, audit, load_results
from eval_harness.probing.advice import Advice, advise_probe
from eval_harness.records.framing import Framing
from eval_harness.records.identifiers import first_uses, last_ends, occurring_in
from eval_harness.text.tokens import Tokens

EXAMPLE = ROOT / "examples" / "agent_log.jsonl"
NAMES = ["max_rows", "max_rows2", "src/app.py", "lib/src/app.py", "app.py", "KX-4100", "KX-41", "parseHeader", "48213"]
PROSE = ["the", "shelf", "holds", "rope", "Ünal", "漢字", "🙂", "</s>", "well-known", "2024"]
MEASURES = ["identifier", "distance", "source_role", "messages_between", "turns_between"]


def said(role, content):
    return {"role": role, "content": content}


def called(arguments, text=None, call_id="t1"):
    call = {"id": call_id, "type": "function", "function": {"name": "look", "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": text, "tool_calls": [call]}


def random_chat(seed, steps=6):
    """Each name stands between spaces or, in a call's arguments, between escaped line breaks."""
    rng = random.Random(seed)

    def words():
        return [rng.choice(NAMES if rng.random() < 0.2 else PROSE) for _ in range(rng.randint(1, 12))]

    chat = [said("system", " ".join(words())), said("user", f"Task {seed}")]
    for _ in range(steps):
        chat.append(called({"file_path": "\n".join(words())}, " ".join(words())))
        chat.append(said("tool", " ".join(words())) | {"tool_call_id": "t1"})
        if rng.random() < 0.4:
            chat += [said("assistant", " ".join(words())), said("user", " ".join(words()))]
    return [*chat, said("assistant", "That is all for now")]


def by_brute_force(chat, counting):
    """Lay all texts end to end, search backwards for each name, and count the tokens that touch neither end."""
    whole, tokens, owner = "", [], []
    for number, message in enumerate(chat):
        for text in [message["content"], *(call["function"]["arguments"] for call in message.get("tool_calls", []))]:
            encoded = counting(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
            tokens += [(len(whole) + start, len(whole) + end) for start, end in encoded["offset_mapping"]]
            whole += re.sub(r"\\n", "  ", text) + " "
            owner += [number] * (len(text) + 1)
    rows = []
    for word in re.finditer(r'[^\s"]+', whole):
        if word[0] in NAMES and chat[owner[word.start()]]["role"] == "assistant":
            earlier = list(re.finditer(rf'(?<![^\s"/]){re.escape(word[0])}(?=[\s"])', whole[: word.start()]))
            if earlier and (source := owner[earlier[-1].start()]) != owner[word.start()]:
                distance = sum(earlier[-1].end() <= start and end <= word.start() for start, end in tokens)
                between = [message["role"] for message in chat[source + 1 : owner[word.start()]]]
                rows.append([word[0], distance, chat[source]["role"], len(between), between.count("user")])
    return rows


def save(path, lines, opening="", ending="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((opening + "".join(json.dumps(line) + ending for line in lines)).encode())
    return path


def audited(path, **options):
    return audit(path, **{"tokenizer": tokenizer(), "progress": False} | options)


def measures(path, **options):
    return audited(path, **options).distances[MEASURES].to_numpy().tolist()


@pytest.fixture(autouse=True)
def _without_framing(monkeypatch):
    """These tests count the texts alone. test_framing.py has the template's tokens."""
    monkeypatch.setattr(Framing, "of", lambda _: Framing())


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Saves a log. Planning the advised probe would take longer than auditing it, and has tests of its own."""
    monkeypatch.setattr("eval_harness.commands.audit_log.advise_probe", lambda *_: Advice("", 0, 0, 0))
    return lambda lines, **spelling: save(tmp_path / "log.jsonl", lines, **spelling)


@pytest.mark.parametrize("style", ["bytes", "pieces"])
def test_distances_are_those_of_a_brute_force_count(style, log):
    chats, counting = [random_chat(seed) for seed in range(30)], tokenizer(style)
    expected = [row for chat in chats for row in by_brute_force(chat, counting)]
    assert len(expected) > 200
    assert measures(log({"messages": chat} for chat in chats), tokenizer=counting) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See src/app.py, then (max_rows).", ["src/app.py", "max_rows"]),
        ("A well-known Python tool, e.g. in 2024, or a_b", []),
        ("parseHeader KX-41 48213 v2.10", ["parseHeader", "KX-41", "48213", "v2.10"]),
        ("\x1b[01;31mmax_rows\x1b[0m", ["max_rows"]),
        ("请打开main.py文件", ["main.py"]),
        (r"Open C:\new\table.csv", [r"new\table.csv"]),
        (r'{"file_path": "C:\\new\\table.csv", "old_text": "a\nmax_rows"}', [r"new\table.csv", "max_rows"]),
        (r'{"path": "docs\/m\u00fcller.md"}', ["docs/müller.md"]),
        ("src/app.py and again app.py, src/app.py", ["src/app.py"]),
    ],
)
def test_what_counts_as_an_identifier(text, expected):
    assert list(first_uses(text, is_arguments=text.startswith("{"))) == expected


def test_an_identifier_occurs_inside_a_word_only_between_dots_and_slashes():
    text = r'"\ud83d\ude42\n/srv/web_app/main.py" self.max_rows.real user_123 KX-41-B'
    found = occurring_in(text)
    assert {"main.py", "web_app", "srv/web_app", "max_rows", "user_123"} <= found
    assert found.isdisjoint({"app/main.py", "user_12", "KX-41"})
    assert last_ends(text, ["web_app"]) == {"web_app": text.index("/main.py")}


def as_anthropic(message):
    if message["role"] == "tool":
        return said("user", [{"type": "tool_result", "tool_use_id": "t1", "content": message["content"]}])
    calls = [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls", [])]
    uses = [{"type": "tool_use", "id": "t1", "name": "look", "input": arguments} for arguments in calls]
    return said(message["role"], [{"type": "text", "text": message["content"]}, *uses])


def as_items(chat):
    for message in chat:
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": "t1", "output": message["content"]}
        else:
            yield {"type": "message", **said(message["role"], message["content"])}
        for call in message.get("tool_calls", []):
            yield {"type": "reasoning", "summary": [{"type": "summary_text", "text": "max_rows"}]}
            yield {"type": "function_call", "call_id": "t1", **call["function"]}


def as_claude_code(chat, **fields):
    """It writes each block of a reply on a line of its own."""
    for message in map(as_anthropic, chat):
        for block in message["content"]:
            yield {"type": message["role"], "message": said(message["role"], [block]), **fields}


def requests_of(chat):
    return [(chat[:end], message) for end, message in enumerate(chat) if message["role"] == "assistant"]


def in_ascii(chat):
    """Formats differ in whether a call's arguments are escaped, and so in their tokens."""
    return json.loads(re.sub(r"\\+u[0-9a-f]{4}", "x", json.dumps(chat)))


CHATS = [in_ascii(random_chat(seed)) for seed in range(2)]
SHAPES = {
    "anthropic": lambda chat: [{"system": chat[0]["content"], "messages": list(map(as_anthropic, chat[1:]))}],
    "responses": lambda chat: [{"instructions": chat[0]["content"], "input": list(as_items(chat[1:]))}],
    "messages spelt as JSON": lambda chat: [{"messages": json.dumps(chat), "resolved": True}],
    "a trajectory": lambda chat: [{"trajectory": [{"action": "ls", "observation": ""}], "history": chat}],
    "a session id": lambda chat: [message | {"session_id": chat[1]["content"]} for message in chat],
    "claude code": lambda chat: [*[{"type": "summary"}] * 40, *as_claude_code(chat, sessionId=chat[1]["content"])],
    "codex": lambda chat: [
        {"type": "session_meta", "payload": {"id": "a"}},
        {"type": "event_msg", "payload": {"type": "view_image_tool_call", "path": "max_rows"}},
        *({"type": "response_item", "payload": item} for item in as_items(chat)),
    ],
    "requests": lambda chat: [{"messages": [*history, reply]} for history, reply in requests_of(chat)],
    "a batch": lambda chat: [{"custom_id": "a", "body": {"messages": history}} for history, _ in requests_of(chat)],
    "requests with responses": lambda chat: [
        {"request": {"messages": history}, "response": {"choices": [{"message": reply}]}}
        for history, reply in requests_of(chat)
    ],
    "prompts with completions": lambda chat: [
        {"prompt": history, "completion": [reply]} for history, reply in requests_of(chat)
    ],
}


@pytest.fixture(scope="module")
def expected():
    return [row for chat in CHATS for row in by_brute_force(chat, tokenizer())]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_log_gives_the_same_uses(shape, log, expected):
    assert measures(log(line for chat in CHATS for line in SHAPES[shape](chat))) == expected


@pytest.mark.parametrize(("opening", "ending"), [("\ufeff\r\n", "\r\n\r\n"), ("", "\r")])
@pytest.mark.parametrize("shape", ["requests", "claude code"])
def test_line_ends_blank_lines_and_a_byte_order_mark_change_nothing(shape, opening, ending, log, expected):
    lines = [line for chat in CHATS for line in SHAPES[shape](chat)]
    assert measures(log(lines, opening=opening, ending=ending)) == expected


def test_a_folder_a_table_and_a_json_file_give_the_same_uses(tmp_path, expected):
    save(tmp_path / "logs" / "my-dev-project" / "a.jsonl", as_claude_code(CHATS[0]))
    (tmp_path / "logs" / "z.traj.gz").write_bytes(gzip.compress(json.dumps({"history": CHATS[1]}, indent=1).encode()))
    save(tmp_path / "logs" / "index.json", [{"version": 1}])
    save(tmp_path / "logs" / "empty.jsonl", [])
    datasets.Dataset.from_list([{"messages": chat} for chat in CHATS]).to_parquet(tmp_path / "a.parquet")
    save(tmp_path / "events.json", [[line for chat in CHATS for line in SHAPES["a session id"](chat)]])
    assert [measures(tmp_path / name) for name in ("logs", "a.parquet", "events.json")] == [expected] * 3
    assert audited(tmp_path / "logs").meta.files_left_out == ["empty.jsonl", "index.json"]


@pytest.mark.parametrize("mark", [{"sessionId": "b"}, {"isSidechain": True}, {"parent_tool_use_id": "t9"}])
def test_interleaved_sessions_and_sub_agents_are_kept_apart(mark, log, expected):
    first, second = list(as_claude_code(CHATS[0])), list(as_claude_code(CHATS[1], **mark))
    assert measures(log([*first[:5], *second[:7], *first[5:], *second[7:]])) == expected


@pytest.mark.parametrize("event", [{"type": "system", "subtype": "compact_boundary"}, {"type": "compacted"}])
def test_nothing_before_a_compaction_is_a_source(event, log):
    lines = [said("user", "KX-41 max_rows"), event, said("user", "KX-41"), said("assistant", "max_rows KX-41")]
    found = audited(log(lines))
    assert (found.distances["identifier"].tolist(), found.meta.without_source) == (["KX-41"], 1)
    assert f"Their types are: {event['type']}." in found.content().caveats[-1]


def test_the_input_of_a_response_may_be_a_text(log):
    line = {"request": {"input": "Raise max_rows"}, "response": {"output": [said("assistant", "max_rows is 9")]}}
    assert measures(log([line])) == [["max_rows", 0, "user", 0, 0]]


def test_a_request_whose_history_was_shortened_repeats_no_use(log):
    chat = [said("user", "max_rows")]
    for step in range(8):
        chat += [called({"name": "max_rows"}, call_id=f"call_{step:024}"), said("tool", "max_rows")]
    lines = [{"messages": [said("system", f"It is {end} now"), *chat[:end][-4:]]} for end in range(2, 17, 2)]
    assert len(measures(log(lines))) == 8


def test_an_agent_that_goes_in_circles_is_counted_each_time(log):
    assert len(measures(log([said("user", "max_rows"), said("assistant", "Try max_rows")] * 5), log=True)) == 5


def test_the_built_in_tools_of_the_responses_api_are_counted(log):
    lines = [
        said("user", "src/app.py"),
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["cat src/app.py"]}},
        {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": "max_rows", "stderr": "KX-41"}]},
        {"type": "apply_patch_call", "call_id": "b", "operation": {"diff": "-max_rows"}},
        {"type": "mcp_call", "name": "look", "arguments": '{"tag": "KX-41"}', "output": "48213"},
        said("assistant", "It is 48213"),
    ]
    found = [(row[0], row[2]) for row in measures(log(lines))]
    assert found == [("src/app.py", "user"), ("max_rows", "tool"), ("KX-41", "tool"), ("48213", "tool")]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([{"trajectory": [{"role": "ai", "text": "max_rows"}]}], "These are read: OpenAI"),
        ([{"contents": [{"role": "user", "parts": [{"text": "max_rows"}]}]}], "These are read: OpenAI"),
        ([{"source": "agent", "action": "run", "message": "ls"}] * 2, "These are read: OpenAI"),
        ([said("user", "a"), {"type": "tool_call", "args": "b"}], "line 2: .*'tool_call'.*These are read"),
        ([said("user", "a"), {"type": "tool_result", "output": "b"}], "line 2: .*'tool_result'.*These are read"),
        ([{"messages": CHATS[0]}, {"error": "timeout"}], "line 2: has no list of messages"),
        ([{"input": CHATS[0], "previous_response_id": "resp_1"}], "the server kept its history"),
        ([{"chosen": CHATS[0], "rejected": CHATS[1]}], "Name one with --context-column"),
        ([said("user", "max_rows"), said("agent", "max_rows")], "The roles are: user, agent"),
        ([said("user", "Hello"), said("assistant", "max_rows")], "no source.*occurs in an earlier message"),
    ],
)
def test_what_cannot_be_measured_is_refused_and_leaves_no_folder(lines, message, log, tmp_path):
    with pytest.raises(UsageError, match=message):
        audited(log(lines), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_column_can_be_named(log, expected):
    assert measures(log({"a": {"b": chat}, "c": CHATS[0]} for chat in CHATS), context_column="a.b") == expected


def test_an_agents_repeated_actions_have_no_source():
    with pytest.raises(UsageError, match="has no source"):
        audited(FAULTS / "agent_steps.jsonl")


@pytest.mark.parametrize("name", ["options_in_instruction.jsonl", "label_answer_long.jsonl"])
def test_answers_that_are_choices_are_no_log(name):
    with pytest.raises(UsageError, match="so it is chosen"):
        audited(FAULTS / name)


def test_labelled_conversations_stay_records_unless_a_flag_says_otherwise(log):
    labelled = FAULTS / "openai_tool_result.jsonl"
    assert [audited(labelled, log=flag).meta.kind for flag in (None, False, True)] == ["audit", "audit", "log_audit"]
    for path, flag in [(log([{"messages": CHATS[0], "answer": "nowhere"}]), None), (EXAMPLE, False)]:
        with pytest.raises(UsageError, match=r"no record of .* has a source.*add --log"):
            audited(path, log=flag)
    with pytest.raises(UsageError, match="--answer-column is for labelled records"):
        audited(labelled, log=True, answer_column="answer")
    with pytest.raises(UsageError, match="--against compares labelled records"):
        audited(EXAMPLE, against=EXAMPLE)


@pytest.mark.parametrize("is_one_conversation", [False, True])
def test_a_sample_has_rows_of_the_whole_log_and_is_named(is_one_conversation, log, monkeypatch):
    chats = [random_chat(seed) for seed in range(40)]
    path = log([each for chat in chats for each in chat] if is_one_conversation else [{"messages": c} for c in chats])
    monkeypatch.setattr("eval_harness.records.reach.HORIZON", 400)
    whole = audited(path)
    monkeypatch.setattr("eval_harness.records.reach.STRETCH", 2000)
    pd.testing.assert_frame_equal(audited(path).distances, whole.distances)
    monkeypatch.setattr("eval_harness.records.reach.SAMPLED_CHARACTERS", 40_000)
    monkeypatch.setattr("eval_harness.records.reach.SAMPLED_USES", 60)
    sampled = audited(path)
    assert len(sampled.distances.merge(whole.distances)) == 60 < sampled.meta.with_source < len(whole.distances) / 2
    assert ["random sample with the seed 0" in str(each.content().caveats) for each in (whole, sampled)] == [
        False,
        True,
    ]


def test_a_log_past_the_limit_is_refused_before_a_tokenizer_is_loaded(monkeypatch):
    monkeypatch.setattr("eval_harness.records.logs.MAX_BYTES", 1000)
    with pytest.raises(UsageError, match="past the limit"):
        audited(EXAMPLE, tokenizer="no/such")


def test_a_folder_opens_again_and_holds_no_key(log, tmp_path):
    key = "sk-" + "a1B2" * 8
    lines = [said("user", f"Use {key} for 00482 and CANARY_7"), said("assistant", f"With {key}: 00482, CANARY_7")]
    found = audited(log(lines), out=tmp_path / "out")
    assert found.distances["identifier"].tolist() == ["[hidden]", "00482", "CANARY_7"]
    pd.testing.assert_frame_equal(load_results(tmp_path / "out").distances, found.distances, check_dtype=False)
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert [name for name, content in files.items() if key.encode() in content or b"CANARY" in content] == ["uses.csv"]
    assert key.encode() not in files["uses.csv"]


def test_the_command_takes_either_flag(distgen, tmp_path):
    tokenizer().save_pretrained(tmp_path / "tokenizer")
    assert "add --log" in distgen("audit", EXAMPLE, "--tokenizer", "tokenizer", "--no-log")[2]
    assert (
        "has no source"
        in distgen("audit", FAULTS / "options_in_instruction.jsonl", "--tokenizer", "tokenizer", "--log")[2]
    )


def test_the_advice_stays_within_the_models_context_and_has_two_distances():
    counting = tokenizer()
    counting.model_max_length = 2000
    far, near = (advise_probe(wanted, Tokens(counting, chat=False, name="a"), "", None) for wanted in ([9, 9000], [9]))
    assert (far.context_length, near.context_length) == (2000, 1024)
    assert [each.command.endswith(f" {each.nearest},{each.largest}") for each in (far, near)] == [True, True]


def test_the_advised_probe_runs(distgen, tmp_path):
    model = save_language_model(tmp_path / "model", "llama")
    status, output, _ = distgen("audit", EXAMPLE, "--tokenizer", model, "--out", "audit")
    (command,) = re.findall(r"^distgen (probe .*)", output, re.MULTILINE)
    assert status == 0
    assert "--probe tool_result,instruction" in command
    assert str(load_results("audit").summary["p90"][0]) in command.split()[-1].split(",")
    assert distgen(*shlex.split(command), "--examples", 1, "--audit", "audit")[0] == 0
