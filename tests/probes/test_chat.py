"""A hosted chat API, as a mock that is as strict as OpenAI's specification of its reasoning models."""

import copy
import json
import re
import time

import pytest
from language import TEMPLATE, tokenizer
from support import ROOT, api

from eval_harness import UsageError, load_results, probe
from eval_harness.backends.servers import chat, routes
from eval_harness.report.servers import distance_label

ACCEPTED = {"model", "messages", "max_completion_tokens"}
THINKING = 300


def error(status, message, param=None):
    return status, {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": None}}


def recalled(message):
    key = re.search(r"What is code (\w+)\?", message)
    return dict(re.findall(r"Code (\w+) = ([ \w]+)\.", message)).get(key and key[1], "unknown")


def completion(text, prompt_tokens, finish_reason="stop", thought=0, **choice):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": thought + 5}
    usage |= {"prompt_tokens_details": {"cached_tokens": 2}, "completion_tokens_details": {"reasoning_tokens": thought}}
    message = {"role": "assistant", "content": text, "refusal": None}
    return 200, {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason} | choice],
        "usage": usage,
    }


def hosted(path, request):
    """It thinks in secret, and has a tokenizer of its own."""
    if path != "/v1/chat/completions":
        return error(404, "This is a chat model and not supported in the v1/completions endpoint.", "model")
    for name in request.keys() - ACCEPTED:
        return error(400, f"Unsupported parameter: '{name}' is not supported with this model.", name)
    (message,) = request["messages"]
    if message.keys() != {"role", "content"} or message["role"] != "user" or "<|" in message["content"]:
        return error(400, "The conversation must end with a user message.", "messages")
    counted, room = 7 + len(message["content"]) // 4, request.get("max_completion_tokens", 4096)
    if room > 4096:
        return error(400, "max_completion_tokens is too large.", "max_completion_tokens")
    if room < THINKING:
        return completion("", counted, "length", room)
    return completion(f"The code is **{recalled(message['content'])}**.", counted, thought=THINKING)


def open_weights(path, request, words=tokenizer):
    """It takes every parameter, and applies the tokenizer's own template."""
    if "prompt" in request:
        return error(404, "no such route")
    text = recalled(request["messages"][0]["content"])
    dated = TEMPLATE.replace("strftime_now('%Y-%m-%d %f')", "'2025-01-01 000000'")
    counted = len(
        words().apply_chat_template(
            request["messages"], chat_template=dated, add_generation_prompt=True, return_dict=False
        )
    )
    tokens = [{"token": token, "logprob": -0.25} for token in re.findall(r" ?\w+|\.", f"It is {text}.")]
    return completion(f"It is {text}.", counted, logprobs={"content": tokens})


@pytest.fixture
def no_hub(monkeypatch):
    """No served name is a Hub id, and the stand-in needs no download."""

    def load(name, **_):
        if not isinstance(name, str):
            return name
        if name != chat.STAND_IN:
            raise UsageError(f"there is no tokenizer {name}.")
        plain = copy.deepcopy(tokenizer())
        plain.chat_template = None
        return plain

    monkeypatch.setattr(routes, "load_tokenizer", load)
    monkeypatch.setattr(chat, "load_tokenizer", load)


def run(url, **options):
    rows = {"context_length": 200, "distances": [20, 60], "examples": 3, "tokenizer": tokenizer()}
    return probe("served", endpoint=url, progress=False, **rows | options)


def test_a_hosted_model_needs_only_its_url_and_name(distgen, no_hub, tmp_path):
    with api(hosted) as (url, requests):
        status, out, _ = distgen("probe", "hosted-model", "--endpoint", url)
    assert status == 0
    assert re.search(r"no drop up to distance \d+, at a level of 1.00", out)
    assert re.search(r"refused .*temperature, .*max_tokens, so requests went without. Its answers may be sampled", out)
    assert re.search(r"distances of the model are approximate.* differ from ours by [+-]\d", out)

    results = load_results(next((tmp_path / "results").iterdir()))
    items, (summary,) = results.items, results.summary.to_dict("records")
    asked = {each["messages"][0]["content"] for each in requests if "messages" in each}
    asked = {text for text in asked if text.startswith("Remember")}  # the others find out what the server does
    assert sorted(items["prompt_tokens"]) == sorted(7 + len(text) // 4 for text in asked)
    assert (summary["floor"], summary["cached_tokens"]) == (0, 2 * len(items))
    assert summary["count_error"] == pytest.approx((items["prompt_tokens"] / items["sent_tokens"]).median() - 1)
    assert distance_label(results.summary) == "distance (tokens, approximate)"


@pytest.mark.parametrize("style", ["bytes", "pieces"])
def test_with_its_tokenizer_rows_are_exact_and_right_answers_have_logprobs(style):
    with api(lambda path, request: open_weights(path, request, lambda: tokenizer(style))) as (url, requests):
        results = run(url, tokenizer=tokenizer(style))
    assert results.results[["exact_match", "logprob"]].values.tolist() == [[1, -0.5]] * 2
    assert results.items["prompt_tokens"].tolist() == results.items["sent_tokens"].tolist()
    assert (len(results.items), results.items["prompt_tokens"].max()) == (9, 198)
    assert (results.summary["approximate"][0], results.summary["floor_logprob"].isna()[0]) == (False, True)
    encode, rows = tokenizer(style).encode, [each["messages"][0]["content"] for each in requests[-9:]]
    gaps = [re.search(r"Code (\w+) = [ \w]+\.(.*) What is code \1\?", text) for text in rows]
    assert sorted(len(encode("a" + gap[2])) - len(encode("a")) for gap in gaps if gap) == [20] * 3 + [60] * 3


def test_records_are_probed_on_the_chat_route():
    records = [json.loads(line) for line in (ROOT / "examples/records.jsonl").read_text().splitlines()]

    def reader(path, request):
        text = request["messages"][0]["content"]
        known = (each["answer"] for each in records if f"{each['question']}\nReply" in text and each["answer"] in text)
        return completion(f"The answer is {next(known, 'unknown')}.", None)

    with api(reader) as (url, _):
        results = run(url, api="chat", data=ROOT / "examples/records.jsonl", context_length=400)
    assert (results.results["exact_match"].tolist(), results.summary["floor"][0]) == ([1, 1], 0)


def test_a_completions_route_that_wraps_the_prompt_is_passed_over():
    """As Ollama's does."""

    def ollama(path, request):
        wrapped = 200, {"choices": [{"text": "Hello"}], "usage": {"prompt_tokens": 31}}
        return wrapped if "prompt" in request else open_weights(path, request)

    with api(ollama) as (url, _):
        assert run(url).results["exact_match"].tolist() == [1, 1]


def test_unfinished_rows_are_counted_for_each_distance(distgen):
    def slow_when_far(path, request):
        far = re.search(r"Code (\w+) = .{150,} What is code \1", request["messages"][0]["content"])
        return completion("[THINK]Hm", None, "length") if far else open_weights(path, request)

    with api(slow_when_far) as (url, _):
        results = run(url, api="chat", max_new_tokens=50)
    assert (results.failed, results.summary["unfinished"][0]) == (True, "60:3")
    assert "of the unfinished rows, distance 60 has 3" in results.content().verdicts[0][1]


def test_a_chat_server_that_truncates_stops_the_probe():
    with api(lambda path, request: completion("Hello", 150)) as (url, _):
        assert "so it truncates" in run(url, api="chat").summary["error"][0]


def test_thinking_that_the_template_opened_gets_room():
    thinker = copy.deepcopy(tokenizer())
    thinker.chat_template += "<think>"

    def musing(path, request):
        text = f"Let me see.</think>{recalled(request['messages'][0]['content'])}"
        return completion(text, None) if request["max_tokens"] > 500 else completion("Let me", None, "length")

    with api(musing) as (url, _):
        assert run(url, api="chat", tokenizer=thinker).results["exact_match"].tolist() == [1, 1]


def test_retry_after_is_honoured(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)

    def busy_once(path, request):
        return (*error(429, "Slow down."), ("Retry-After", "37")) if len(requests) == 3 else open_weights(path, request)

    with api(busy_once) as (url, requests):
        assert not run(url, api="chat", concurrency=1).failed
    assert waits == [pytest.approx(37, abs=0.5)]


def test_a_dry_run_sends_nothing_and_counts_what_a_run_sends(distgen, no_hub, tmp_path):
    with api(hosted) as (url, requests):
        words = ["probe", "hosted-model", "--endpoint", url, "--context-length", 200, "--examples", 2, "--out", "out"]
        status, out, _ = distgen(*words, "--dry-run", "--price", "100/0")
        assert (status, requests, (tmp_path / "out").exists()) == (0, [], False)
        distgen(*words)
    items = load_results(tmp_path / "out").items
    assert f"{len(items)} requests on the chat route, with {items['sent_tokens'].sum():,} prompt tokens" in out
    assert f"costs {items['sent_tokens'].sum() / 1e4:.4f}" in out
    assert any(each["messages"][0]["content"] in out for each in requests[-len(items) :])
    assert distgen(*words, "--dry-run", "--price", "2,50")[0] == 2


@pytest.mark.parametrize("counts", [True, False])
def test_a_server_that_cuts_a_little_of_the_prompt_gets_no_drop(counts, no_hub):
    def cutting(path, request):
        message = tokenizer().decode(tokenizer().encode(request["messages"][0]["content"])[-360:])
        return completion(f"It is {recalled(message)}.", len(tokenizer().encode(message)) if counts else None)

    with api(cutting) as (url, _):
        results = run(url, api="chat", tokenizer=None, context_length=512, distances=[64, 128, 380], examples=16)
    (summary,) = results.summary.to_dict("records")
    assert summary["verdict"] != "drop"
    assert ("so it truncates" in summary["error"]) == counts
    assert counts or results.results["exact_match"].iloc[-1] < 0.5
