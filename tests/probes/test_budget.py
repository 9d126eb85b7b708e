"""No command sends more prompt tokens than its budget, and a plan that would is refused first."""

import itertools
import json
import os
import re

import pytest
from language import language_model, read_items, save_language_model, tokenizer
from scripted_server import completion, count, recalling, tokens_of
from support import api

from eval_harness import UsageError, explain, locate, probe
from eval_harness.backends.servers.credentials import is_remote
from eval_harness.probing.variants import parse_options

ROWS = {"context_length": 256, "distances": [48, 96], "examples": 32, "shots": 0}


def always(distance, length):
    return 1


def run(url, out=None, **options):
    return probe("served", endpoint=url, tokenizer=tokenizer(), out=out, progress=False, **ROWS | options)


@pytest.fixture
def as_if_remote(monkeypatch):
    """The server on loopback is taken for one on another machine, with a small default budget."""
    for module in ("client", "endpoint"):
        monkeypatch.setattr(f"eval_harness.backends.servers.{module}.is_remote", lambda url: True)
    monkeypatch.setattr("eval_harness.backends.budget.DEFAULT_BUDGET", 15_000)


@pytest.mark.parametrize("command", [probe, explain, locate])
def test_a_plan_past_the_default_is_refused_before_any_request(command, as_if_remote, tmp_path):
    options = {"tokenizer": tokenizer(), "context_length": 512, "out": tmp_path / "out", "price": 2.5}
    with recalling(always) as (url, requests), pytest.raises(UsageError, match=r"cost 0\.\d+ .* budget is 15,000"):
        command("served", endpoint=url, **options)
    assert (requests, (tmp_path / "out").exists()) == ([], False)


def test_a_server_on_this_machine_has_no_default_budget(monkeypatch):
    monkeypatch.setattr("eval_harness.backends.budget.DEFAULT_BUDGET", 1000)
    with recalling(always) as (url, _):
        assert not run(url, examples=8).failed


@pytest.mark.parametrize("host", ["localhost:1", "a.localhost", "127.0.0.2", "[::1]:80", "0.0.0.0"])
def test_which_hosts_are_this_machine(host):
    assert not is_remote(f"http://{host}/v1")
    assert all(map(is_remote, ["https://example.invalid/v1", "http://192.0.2.1", "http://localhost.invalid"]))


def test_each_command_that_a_refusal_advises_fits():
    rows = {"context_length": 512, "distances": "48-208:32", "examples": 32}
    with recalling(always) as (url, requests):
        with pytest.raises(UsageError) as refusal:
            run(url, budget="62k", **rows)
        advice = str(refusal.value)
        assert "`distgen locate`" in advice
        for change in (
            {"budget": 62_000, "examples": int(re.search(r"--examples (\d+)", advice)[1])},
            {"budget": int(re.search(r"--budget (\d+)", advice)[1])},
        ):
            requests.clear()
            assert not run(url, **rows | change).failed
            assert tokens_of(requests) <= change["budget"]


@pytest.mark.parametrize("trouble", ["errors", "thinking"])
def test_the_budget_holds_with_failures_and_sixteen_requests_at_once(trouble, tmp_path):
    numbers, is_troubled = itertools.count(), [True]

    def answer(path, request):
        if is_troubled[0] and trouble == "errors" and next(numbers) % 2:
            return 500, {}, ("Retry-After-Ms", "1")
        if is_troubled[0] and trouble == "thinking" and 1 < request["max_tokens"] < 512:
            return 200, {"choices": [{"text": "<think>Hm", "finish_reason": "length"}]}
        return completion(request["prompt"], always)

    with api(answer) as (url, requests):
        stopped = run(url, tmp_path, budget=25_000, concurrency=16, retries=20)
        assert 25_000 - 256 < tokens_of(requests) <= 25_000
        assert stopped.failed
        assert "would pass the budget of 25,000" in stopped.summary["error"][0]
        saved = len(read_items(tmp_path))
        assert saved > 30

        is_troubled[0] = False
        requests.clear()
        assert not run(url, tmp_path, budget=25_000).failed
        assert len(requests) < 96 - saved + 20


def test_every_reply_that_was_paid_for_is_saved(tmp_path):
    """This server counts twice our tokens on the chat route, so the plan fits and the run does not."""
    counted = []

    def answer(path, request):
        counted.append(2 * count(request["messages"][0]["content"]))
        return 200, {"choices": [{"message": {"content": "no"}}], "usage": {"prompt_tokens": counted[-1]}}

    with api(answer) as (url, requests):
        stopped = run(url, tmp_path, budget=25_000, concurrency=16, api="chat")
    assert stopped.failed
    assert 23_000 < sum(counted) <= 25_000
    assert len(read_items(tmp_path)) == len(requests) - 4  # the trials


def test_a_finished_folder_is_left_as_it_is_if_asking_afresh_would_pass_the_budget(tmp_path):
    with recalling(always) as (url, requests):
        run(url, tmp_path, examples=8)
        before, _ = {path: path.read_bytes() for path in tmp_path.iterdir()}, requests.clear()
        with pytest.raises(UsageError, match="Nothing was sent"):
            run(url, tmp_path, examples=8, budget=1000)
    assert (requests, {path: path.read_bytes() for path in tmp_path.iterdir()}) == ([], before)


def test_a_budget_that_is_given_holds_for_a_local_model_too():
    with pytest.raises(UsageError, match="the budget is 100"):
        probe(language_model(), tokenizer=tokenizer(), budget=100, **ROWS)


@pytest.mark.parametrize("written", [2_500_000, "2500000", "2,500,000", "2_500_000", "2.5M", "2500k", "2.5e6", 2.5e6])
def test_a_budget_is_read_as_people_write_it(written):
    assert parse_options({"budget": written}).budget == 2_500_000


@pytest.mark.parametrize("written", ["$5", "2,5M", "0", "-1", "20m", "inf"])
def test_an_ambiguous_budget_is_refused(written):
    with pytest.raises(UsageError, match="--budget"):
        parse_options({"budget": written})


def test_the_dry_run_gives_the_share_that_a_prefix_cache_serves(distgen, tmp_path):
    flags = ["--tokenizer", save_language_model(tmp_path / "llm"), "--context-length", 512, "--examples", 16]
    with recalling(always) as (url, requests):
        words = ["probe", "served", "--endpoint", url, "--concurrency", 1, *flags]
        planned = json.loads(distgen(*words, "--dry-run", "--json")[1])
        assert distgen(*words)[0] == 0
    prompts = [tokenizer().encode(request["prompt"]) for request in requests[2:]]  # after the two trials
    shared = sum(len(os.path.commonprefix(pair)) for pair in itertools.pairwise(prompts))  # noqa: RUF071
    assert planned["prompt_tokens"] == sum(map(len, prompts))
    assert planned["cached_tokens"] == pytest.approx(shared, rel=0.03)
    assert shared > 0.85 * planned["prompt_tokens"]


def test_a_long_context_has_spread_distances_and_few_controls(distgen, tmp_path):
    flags = ["--tokenizer", save_language_model(tmp_path / "llm"), "--endpoint", "http://127.0.0.1:9", "--dry-run"]
    planned = json.loads(distgen("probe", "served", *flags, "--context-length", 16_384, "--examples", 24, "--json")[1])
    distances = [int(each) for each in re.findall(r"\d+", planned["conclusion"][1])]
    assert sum(distance < 16_384 / 32 for distance in distances) == 1
    assert planned["rows"] == 24 * len(distances) + 16


def test_the_budget_that_is_advised_for_a_stopped_probe_suffices(tmp_path):
    def answer(path, request):
        return (500, {}) if len(requests) == 10 else completion(request["prompt"], always)

    with api(answer) as (url, requests):
        assert run(url, tmp_path, retries=0, concurrency=1).failed
        with pytest.raises(UsageError) as refusal:
            run(url, tmp_path, budget=1)
        assert not run(url, tmp_path, budget=re.search(r"--budget (\d+)", str(refusal.value))[1]).failed


def test_a_search_allows_for_rows_that_a_repeat_makes_longer():
    with recalling(always) as (url, _), pytest.raises(UsageError, match="the budget is 62,000"):
        locate("served", endpoint=url, tokenizer=tokenizer(), context_length=512, repeat="prompt", budget=62_000)


def test_a_folder_with_other_controls_names_the_flags_that_continue_it(tmp_path):
    with recalling(always) as (url, _):
        run(url, tmp_path, examples=8, controls=2)
        with pytest.raises(UsageError, match="with --distances 48,96 --controls 2"):
            run(url, tmp_path, examples=8, distances=None)
