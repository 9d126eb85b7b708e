import contextlib
import json
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler

import pytest
import torch
from language import read_items, save_language_model, tokenizer
from support import Started, free_port, serving, wait_for
from transformers import AutoModelForCausalLM

from eval_harness import UsageError, probe


def solved(prompt):
    facts = dict(re.findall(r"Code (\w+) =([ \w]+)\.", prompt))
    text = facts.get(prompt.split()[-2], " unknown") + "."
    return 200, {"choices": [{"text": text}], "usage": {"prompt_tokens": len(tokenizer().encode(prompt))}}


@contextlib.contextmanager
def server(reply):
    """`reply(prompt, number)` gives a status and a body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
            status, body = reply(request["prompt"], len(requests)) if "prompt" in request else (404, {})
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with serving(Handler) as url:
        yield url, requests


def run(url, out=None, name="served", **options):
    settings = {"context_length": 128, "distances": [0, 40], "examples": 6, "retries": 2}
    return probe(name, endpoint=url, tokenizer=tokenizer(), out=out, progress=False, **settings | options)


def test_a_good_server_scores_one_and_the_key_is_never_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "sk-very-secret")
    with server(lambda prompt, n: (500, {"error": "sk-very-secret"}) if n > 17 else solved(prompt)) as (url, requests):
        results = run(url, tmp_path, api_key_env="LAB_KEY")
    assert results.results["exact_match"].tolist() == [1, 1]
    assert results.summary["floor"].tolist() == [0]
    sent = {(r["path"], r["key"], r["temperature"], r["repetition_penalty"]) for r in requests[1:]}
    assert sent == {("/v1/completions", "Bearer sk-very-secret", 0, 1)}
    assert "[key]" in (tmp_path / "items.jsonl").read_text()
    assert not any(b"sk-very-secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_passing_429_is_retried():
    with server(lambda prompt, n: (429, {}) if n % 3 == 0 else solved(prompt)) as (url, _):
        results = run(url, concurrency=1)
    assert not results.failed
    assert results.results[["n", "exact_match"]].values.tolist() == [[6, 1], [6, 1]]


@pytest.mark.parametrize(
    "failure",
    [
        (429, {}),
        (200, {"error": {"message": "overloaded"}}),
        (200, {"choices": []}),
        (200, {"choices": [{"text": "", "finish_reason": "abort"}]}),
        (200, {"choices": [{"text": "", "finish_reason": "error"}]}),
    ],
)
def test_a_lasting_failure_is_never_scored_and_the_same_call_mends_it(tmp_path, failure):
    broken = [True]
    with server(lambda prompt, n: failure if broken and n > 5 else solved(prompt)) as (url, requests):
        results = run(url, tmp_path, concurrency=1)
        assert results.failed
        assert set(results.results["exact_match"]) == {1}
        assert [item["exact_match"] for item in read_items(tmp_path) if item["status"] == "error"] == [None] * 8
        assert len(requests) <= 5 + 8 * 3
        broken.clear()
        requests.clear()
        assert not run(url, tmp_path).failed
    assert len(requests) <= 2 + 18  # with the three saved rows, which are checked
    assert [item["status"] for item in read_items(tmp_path)] == ["ok"] * 18


def test_parameters_that_a_server_rejects_are_dropped_and_recorded(tmp_path):
    """As TGI does with a top_p of 1."""
    with server(lambda prompt, n: (422, {}) if "top_p" in requests[n - 1] else solved(prompt)) as (url, requests):
        results = run(url, tmp_path)
    assert results.results["exact_match"].tolist() == [1, 1]
    assert results.manifest["refused_parameters"] == {"served": ["top_p"]}
    assert (requests[-1]["temperature"], "refused top_p" in (tmp_path / "report.html").read_text()) == (0, True)


def test_a_contexts_rows_follow_each_other_while_other_contexts_run_beside_them():
    lock, open_now, most = threading.Lock(), [], []

    def reply(prompt, _):
        with lock:
            open_now.append(start := prompt.rpartition(" Code")[0])
            most.append((len(open_now), open_now.count(start)))
        time.sleep(0.05)
        open_now.remove(start)
        return solved(prompt)

    with server(reply) as (url, _):
        run(url)
    assert max(at_once for at_once, _ in most) > 1
    assert {of_one_context for _, of_one_context in most} == {1}


def with_usage(usage):
    return lambda prompt, n: (200, solved(prompt)[1] | {"usage": usage})


def test_a_server_that_truncates_stops_the_probe():
    with server(with_usage({"prompt_tokens": 63})) as (url, _):
        results = run(url)
    assert results.failed
    assert results.results.empty
    assert re.search(r"counted 63 prompt tokens where we sent 12\d", results.summary["error"][0])


def test_a_server_that_does_not_count_leaves_rows_unverified(tmp_path):
    with server(with_usage(None)) as (url, _):
        run(url, tmp_path)
    assert {item["status"] for item in read_items(tmp_path)} == {"unverified"}
    assert "unverified" in (tmp_path / "report.html").read_text()


def test_unfinished_thinking_is_not_a_wrong_answer():
    with server(lambda prompt, n: (200, {"choices": [{"text": "<think>Hmm"}]})) as (url, _):
        results = run(url)
    assert results.results.empty
    assert "--max-new-tokens" in results.summary["error"][0]


def test_too_few_new_tokens_are_not_a_wrong_answer():
    with server(lambda prompt, n: solved(prompt)) as (url, _), pytest.raises(UsageError, match="answer alone takes 2"):
        run(url, max_new_tokens=1)


def test_served_models_with_one_short_name_do_not_share_items(tmp_path):
    with server(lambda prompt, n: solved(prompt)) as (url, _):
        run(url, tmp_path, name="/models/good/last")
        with pytest.raises(UsageError, match="other settings"):
            run(url, tmp_path, name="/models/bad/last")


@pytest.mark.parametrize(("status", "expected"), [(401, "OPENAI_API_KEY"), (404, "does not serve"), (400, "too long")])
def test_a_refusal_gets_one_message(status, expected):
    with server(lambda *_: (status, {"error": "too long"})) as (url, _), pytest.raises(UsageError, match=expected):
        run(url)


def test_a_dead_endpoint(distgen, tmp_path):
    tokenizer().save_pretrained(tmp_path / "words")
    with socket.socket() as ours:  # bound, so that nobody else is there, but not listening
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1"
        status, _, errors = distgen("probe", "served", "--endpoint", url, "--tokenizer", "words", "--retries", "0")
    assert (status, errors) == (2, f"error: no answer from the endpoint {url}. Is the server running?\n")


@pytest.mark.slow
def test_transformers_serve_generates_what_the_model_does(tmp_path):
    folder, port = save_language_model(tmp_path / "tiny"), free_port()
    serve = Started(
        "-m", "transformers.cli.transformers", "serve", folder, "--host", "127.0.0.1", "--port", port, "--device", "cpu"
    )

    def listening():
        assert serve.poll() is None, serve.finish()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening)
        options = {"distances": [0, 100], "examples": 2, "chat": True, "save_inputs": True, "out": tmp_path / "out"}
        assert not probe(folder, endpoint=f"http://127.0.0.1:{port}", progress=False, **options).failed
    finally:
        serve.kill()
        serve.finish(None)
    model = AutoModelForCausalLM.from_pretrained(folder)
    for item in read_items(tmp_path / "out"):
        start = item["answer_span"][0]
        generated = model.generate(
            torch.tensor([item["input_ids"][:start]]), max_length=min(item["answer_span"][1] + 4, 256), do_sample=False
        )
        assert (item["status"], item["output"]) == (
            "ok",
            tokenizer().decode(generated[0, start:], skip_special_tokens=True),
        )
