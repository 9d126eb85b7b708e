"""A prompt that was cut, a reply that had no room and a penalty that stayed on never pass for a miss."""

import json
import re

import pytest
from language import tokenizer
from support import api
from test_chat import completion, error, no_hub, open_weights, recalled, run  # noqa: F401
from test_endpoint import solved

from eval_harness import UsageError, compare, explain

pytestmark = pytest.mark.usefixtures("no_hub")


def scores(answer, **options):
    with api(answer) as (url, _):
        return run(url, **{"api": "chat", "retries": 0} | options)


def message_of(request):
    return request["messages"][0]["content"]


def counted(request):
    """With a template that is 7 tokens longer than the tokenizer's."""
    return open_weights("", request)[1]["usage"]["prompt_tokens"] + 7


def reply(text, request, room, prompt_tokens=None):
    """As much of the text as the room allows."""
    ids = tokenizer().encode(text)
    reason = "length" if len(ids) >= room else "stop"
    status, body = completion(tokenizer().decode(ids[:room]), prompt_tokens or counted(request), reason)
    body["usage"]["completion_tokens"] = min(len(ids), room)
    return status, body


def sentence(request):
    return f"The code that you ask for is {recalled(message_of(request))}."


@pytest.mark.parametrize("words", [tokenizer(), None], ids=["own tokenizer", "stand-in"])
def test_a_prompt_that_loses_five_tokens_stops_the_probe_with_the_limit(words):
    sizes = []

    def cutting(path, request):
        sizes.append(counted(request) - 5)
        return reply(sentence(request), request, 64, min(counted(request), sizes[0]))

    results = scores(cutting, tokenizer=words)
    assert (results.failed, len(results.items)) == (True, 0)
    assert f"so it truncates. The server's context is {sizes[0]} tokens" in results.summary["error"][0]


def test_a_server_that_drops_whole_blocks_stops_the_probe():
    def dropping(path, request):
        return reply(sentence(request), request, 64, counted(request) - 300 * (counted(request) > 800))

    results = scores(dropping, tokenizer=None, context_length=960)
    assert "so it truncates" in results.summary["error"][0]


def stops_at(size):
    return lambda path, request: reply(sentence(request), request, min(request["max_tokens"], size - counted(request)))


def refuses_past(size):
    def answer(path, request):
        too_long = counted(request) + request["max_tokens"] > size
        return error(400, "The context is too long.") if too_long else stops_at(size)(path, request)

    return answer


def test_a_server_that_leaves_a_reply_two_tokens_scores_nothing_and_its_advice_works():
    def cuts_replies(path, request):
        return error(400, "The prompt is too long.") if counted(request) >= 207 else stops_at(207)(path, request)

    results = scores(cuts_replies)
    assert results.failed
    assert not results.items.query("not control")["exact_match"].eq(False).any()
    length = int(re.search(r"use --context-length (\d+) or less", results.summary["error"][0])[1])
    assert scores(cuts_replies, context_length=length, distances=[20], shots=0).results["exact_match"].item() == 1


def test_a_server_that_refuses_a_reply_its_room_is_not_asked_for_less_and_its_advice_works():
    with pytest.raises(UsageError, match="leaves its reply no room") as refusal:
        scores(refuses_past(207))
    length = int(re.search(r"--context-length (\d+)", str(refusal.value))[1])
    assert scores(refuses_past(207), context_length=length, distances=[20], shots=0).results["exact_match"].item() == 1


@pytest.mark.parametrize("has_count", [True, False])
def test_a_continuation_that_is_stopped_inside_its_answer_is_not_scored(has_count):
    def one_token(path, request):
        _, body = solved(request["prompt"])
        body["choices"] = [{"text": " " + body["choices"][0]["text"].split()[0], "finish_reason": "length"}]
        body["usage"] |= {"completion_tokens": 1} if has_count else {}
        return 200, body

    results = scores(one_token, api="completions")
    assert results.failed
    assert results.results.empty


def thinks(opening, closing, steps=100):
    def answer(path, request):
        values = re.findall(r"Code \w+ = ([ \w]+)\.", message_of(request))
        draft = " ".join(f"Is it {value}?" for value in values) + " Let me see." * steps
        return reply(f"{opening}{draft}{closing}{recalled(message_of(request))}", request, request["max_tokens"])

    return answer


@pytest.mark.parametrize(
    "tags", [("", "</think>"), ("\u25c1think\u25b7", "\u25c1/think\u25b7"), ("<|START_THINKING|>", "<|END_THINKING|>")]
)
def test_thinking_gets_room_and_is_unfinished_without_it(tags):
    assert scores(thinks(*tags, steps=200)).results["exact_match"].tolist() == [1, 1]
    assert set(scores(thinks(*tags), max_new_tokens=300).items["status"]) == {"unfinished"}


def test_a_model_that_loops_gets_the_long_room_once_and_misses():
    with api(lambda path, request: reply("I do not know. " * 700, request, request["max_tokens"])) as (url, requests):
        results = run(url, api="chat", concurrency=1)
    assert (results.failed, results.results["exact_match"].tolist()) == (False, [0, 0])
    assert [request["max_tokens"] for request in requests if request["max_tokens"] > 512] == [2048]


def ollama_behind_a_proxy(thought):
    def answer(path, request):
        if not path.startswith("/v1/"):
            return error(404, "no such route")
        status, body = completion("No idea.", counted(request), thought=thought)
        return status, body | {"system_fingerprint": "fp_ollama"}

    return answer


def test_a_penalty_that_cannot_be_switched_off_is_said_first_and_thinking_is_switched_off():
    with api(ollama_behind_a_proxy(thought=0)) as (url, requests):
        results = run(url, api="chat")
    assert results.content().conclusion[0][1].startswith("its near scores may include a repeat penalty")
    assert requests[-1]["reasoning_effort"] == "none"
    assert "may include a repeat penalty" in str(compare(scores(open_weights), results).content())


def test_a_miss_after_thinking_past_ollamas_context_is_not_scored():
    assert set(scores(ollama_behind_a_proxy(thought=5000)).items["status"]) == {"unfinished"}
    assert set(scores(ollama_behind_a_proxy(thought=0), context_length=4200).items["status"]) == {"ok"}


def test_a_temperature_that_is_taken_only_without_thinking_is_kept():
    def hosted(path, request):
        is_refused = "samplers" in request or ("temperature" in request and "reasoning_effort" not in request)
        return error(400, "Unsupported parameter.") if is_refused else open_weights(path, request)

    assert scores(hosted).meta.refused_parameters == {"served": ["samplers"]}


def test_ollama_is_asked_on_its_own_routes_where_the_penalty_is_off():
    def ollama(path, request):
        if path != "/api/chat":
            return ollama_behind_a_proxy(thought=0)(path, request)
        is_plain = request["options"].get("repeat_penalty") == 1 and request["think"] is False
        message = {"role": "assistant", "content": sentence(request) if is_plain else "No idea."}
        return 200, {"message": message, "done_reason": "stop", "prompt_eval_count": counted(request), "eval_count": 9}

    results = scores(ollama)
    assert (results.results["exact_match"].tolist(), results.meta.penalized) == ([1, 1], [])


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (404, "The model `served` does not exist."),
        (404, "This model is only supported in v1/responses."),
        (400, "This model is only supported in v1/responses."),
        (400, "API key not valid. Please pass a valid API key."),
        (400, "Your credit balance is too low."),
    ],
)
@pytest.mark.parametrize("words_given", [tokenizer(), None], ids=["own tokenizer", "stand-in"])
def test_a_server_that_refuses_everything_gives_its_own_reason_and_no_advice(status, words, words_given):
    with pytest.raises(UsageError, match=re.escape(words)) as refusal:
        scores(lambda *_: error(status, words), api=None, tokenizer=words_given)
    assert not re.search("tokenizer|--context-length|model's name", str(refusal.value))


def test_explain_names_no_cause_behind_a_server_that_may_cut_prompts():
    def cuts_silently(path, request):
        return completion(recalled(tokenizer().decode(tokenizer().encode(message_of(request))[-150:])), None)

    with api(cuts_silently) as (url, _):
        rows = {"tokenizer": tokenizer(), "context_length": 320, "examples": 16, "shots": 0}
        found = explain("served", endpoint=url, api="chat", progress=False, **rows)
    ((_, verdict),) = found.content().verdicts
    assert (found.cause, found.content().command) == ("unclear", None)
    assert re.match(r"it scores 0.00 with the source far, but no cause can be named.*may have cut", verdict)


def test_a_stopped_probe_of_an_earlier_release_mixes_no_grades(tmp_path):
    is_down = [lambda: len(requests) > 8]
    with api(lambda *request: error(500, "") if is_down[-1]() else open_weights(*request)) as (url, requests):
        assert run(url, api="chat", retries=0, concurrency=1, out=tmp_path).failed
        manifest = json.loads((path := tmp_path / "manifest.json").read_text())
        path.write_text(json.dumps(manifest | {"format_version": 3}))
        is_down.append(lambda: False)
        assert not run(url, api="chat", out=tmp_path).failed
    assert (tmp_path / "earlier" / "1").is_dir()
