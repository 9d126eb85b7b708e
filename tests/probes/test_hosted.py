"""What hosted APIs and Ollama do besides answering, as mocks made from their documentation."""

import json
import re

import pytest
from support import ROOT, api
from test_chat import completion, error, hosted, no_hub, open_weights, recalled, run  # noqa: F401

from eval_harness import UsageError

QUOTA = 429, {"error": {"message": "You exceeded your current quota.", "code": "insufficient_quota"}}


def scores(answer, **options):
    with api(answer) as (url, _):
        return run(url, **{"api": "chat", "retries": 0} | options)


def test_forbidden_logprobs_are_left_out_and_a_forbidden_key_is_named():
    def no_logprobs(path, request):
        return error(403, "You may not request logprobs") if "logprobs" in request else open_weights(path, request)

    results = scores(no_logprobs)
    assert (results.results["exact_match"].tolist(), results.meta.refused_parameters) == (
        [1, 1],
        {"served": ["logprobs"]},
    )
    with pytest.raises(UsageError, match=r"wants a key.*It said: 403.*Not in your region"):
        scores(lambda *_: error(403, "Not in your region"))


def test_a_limit_that_is_refused_as_too_small_for_thinking_is_raised():
    def needs_room(path, request):
        if path.endswith("chat/completions") and request.get("max_completion_tokens", 4096) < 300:
            return error(400, "Could not finish the message because max_tokens was reached.")
        return hosted(path, request)

    assert scores(needs_room, api=None, tokenizer=None).results["exact_match"].tolist() == [1, 1]
    with pytest.raises(UsageError, match=r"max_tokens was reached.*Check --max-new-tokens"):
        scores(needs_room, tokenizer=None, max_new_tokens=50)


pytestmark = pytest.mark.usefixtures("no_hub")


@pytest.mark.parametrize("has_completions", [True, False])
def test_a_spent_quota_is_named_while_the_route_is_chosen(has_completions):
    with pytest.raises(UsageError, match=r"the quota of your account .* is spent"):
        scores(lambda path, _: QUOTA if has_completions or "chat" in path else error(404, ""), api=None, tokenizer=None)


def test_a_quota_that_runs_out_stops_the_probe_and_keeps_its_scores():
    with api(lambda *request: QUOTA if len(requests) > 7 else open_weights(*request)) as (url, requests):
        results = run(url, api="chat", retries=0, concurrency=1)
    assert (results.items["status"].tolist(), "is spent" in results.summary["error"][0]) == (["ok"] * 3, True)


def all_in_reasoning(request):
    status, body = completion(None, None)
    body["choices"][0]["message"]["reasoning"] = recalled(request["messages"][0]["content"])
    return status, body


def test_switching_thinking_off_is_given_up_where_it_hides_the_answer():
    results = scores(lambda path, r: all_in_reasoning(r) if "chat_template_kwargs" in r else open_weights(path, r))
    assert results.results["exact_match"].tolist() == [1, 1]


@pytest.mark.parametrize(
    "reply",
    [
        all_in_reasoning,
        lambda _: completion("", None),
        *(
            lambda _, why=why: completion("", None, why)
            for why in ("insufficient_system_resource", "model_length", None)
        ),
        lambda _: completion("The code is", None, "insufficient_system_resource"),
    ],
)
def test_a_reply_without_an_answer_is_never_wrong(reply):
    results = scores(lambda path, request: reply(request))
    assert (set(results.items["status"]), results.failed) == ({"error"}, True)


def test_requests_switch_penalties_off_and_leave_a_prefix_cache_usable():
    with api(lambda *_: (200, {"choices": [{"text": " a", "finish_reason": "stop"}]})) as (url, requests):
        run(url, api="completions")
    assert all(each["presence_penalty"] == 0 and not {"prompt_logprobs", "echo"} & each.keys() for each in requests)


def test_a_server_that_leaves_cached_tokens_out_of_its_count_is_not_taken_to_truncate():
    starts = set()

    def older_ollama(path, request):
        code, body = open_weights(path, request)
        if (start := request["messages"][0]["content"][:20]) in starts:
            body["usage"]["prompt_tokens"] = 12
        starts.add(start)
        return code, body

    assert scores(older_ollama).results["exact_match"].tolist() == [1, 1]


def _words_without_articles(text):
    return len(re.sub(r"\b(the|an?)\b", "", text.lower()).split())


def test_records_get_token_f1():
    records = [json.loads(line) for line in (ROOT / "examples/records.jsonl").read_text().splitlines()]

    def lists_all_answers(path, request):
        return completion(" ".join(each["answer"] for each in records), None)

    results = scores(lists_all_answers, data=ROOT / "examples/records.jsonl", context_length=400)
    items = results.items[~results.items["control"]]
    wanted, said = (items[name].map(_words_without_articles) for name in ("answer", "prediction"))
    assert items["f1"].tolist() == pytest.approx((2 * wanted / (wanted + said)).tolist())
    assert set(items["mistake"]) == {"ambiguous"}
    assert results.results["f1"].tolist() == pytest.approx(items.groupby("distance")["f1"].mean().tolist())
    assert "token F1" in results.content().table[0]
