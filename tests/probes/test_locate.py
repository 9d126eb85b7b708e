"""`locate` finds an edge with few rows, and invents none."""

import json
import re
import runpy
import shutil

import pandas as pd
import pytest
from language import language_model, read_items, save_language_model, tokenizer
from scripted_server import completion, count, luck, recalling, tokens_of
from support import ROOT, api, python, torchrun
from test_block import recalls_if

from eval_harness import UsageError, compare, load_results, locate, push, write_report
from eval_harness.probing.store import Store

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/locate_rates.py"))  # run as a script, it is the long version
RECORDS = ROOT / "examples" / "records.jsonl"


def window(size):
    return lambda distance, length: float(distance < size)


def search(url, out=None, **options):
    settings = {"context_length": 1024, "tokenizer": tokenizer(), "progress": False, "retries": 0}
    return locate("served", endpoint=url, out=out, **settings | options)


def said(found):
    return " ".join(sentence for _, sentence in found.content().verdicts)


def test_a_fall_is_placed_closely_and_its_interval_holds_it():
    found = SIMULATION["rates"](SIMULATION["EDGES"]["edge, 0.95 to 0.20"], trials=60, seed=2)
    assert min(found["within 3%"], found["in its interval"]) >= 0.9
    assert found["most rows"] <= 116


def test_curves_without_an_edge_get_none():
    curves = [*SIMULATION["FLAT"].values(), *SIMULATION["OTHERS"].values()]
    assert max(SIMULATION["rates"](curve, trials=12, seed=2)["edge"] for curve in curves) <= 1 / 12


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    out = tmp_path_factory.mktemp("located")
    with recalling(window(400)) as (url, requests):
        return search(url, out, price="2.50/10"), requests


def test_a_servers_window_is_found_to_within_a_few_tokens(located):
    found, requests = located
    assert (found.verdict, found.failed) == ("edge", False)
    assert found.edge_low <= 400 <= found.edge_high <= found.edge_low + 8
    assert found.results["exact_match"].tolist() == [1, 1, 0, 0]
    assert len(requests) <= 128
    assert f"with {tokens_of(requests[1:]):,} prompt tokens, which come to 0.2" in said(
        found
    )  # after the route's trial


def test_the_examples_that_confirm_were_not_searched_with(located):
    items = located[0].items
    is_search = items["phase"].isin(["survey", "search"])
    assert not set(items[is_search]["example"]) & set(items[~is_search]["example"])
    assert not items[is_search]["example"].duplicated().any()
    assert items[~is_search].groupby("example")["answer"].agg(
        ["size", "nunique"]
    ).drop_duplicates().values.tolist() == [[4, 1]]


def test_its_folder_opens_like_any_other(located, distgen, tmp_path):
    folder = shutil.copytree(located[0].folder, tmp_path / "copy")
    opened = load_results(folder)
    assert (opened.verdict, opened.edge) == ("edge", located[0].edge)
    assert "recall breaks at distance" in write_report(folder).read_text()
    assert "<source>Code " in distgen("show", folder, "--wrong", "--limit", 1)[1]
    assert compare(folder, opened).summary[["n", "lost"]].values.tolist() == [[32, 0]]
    assert "distance.png" in push(folder, "lab/edge", dry_run=True).files
    (folder / "summary.csv").write_text("cut")
    pd.testing.assert_frame_equal(load_results(folder).summary, opened.summary, check_dtype=False)


@pytest.mark.parametrize(
    ("chance", "verdict", "words"),
    [
        (lambda distance, _: 1, "no_edge", "does not detectably fall"),
        (lambda distance, _: 1 - distance / 900, "no_edge", "declines gradually"),
        (lambda distance, _: float(not 300 < distance < 600), "no_edge", "dips and comes back"),
        (lambda distance, _: float(distance > 500), "no_edge", "recall rises"),
        (lambda distance, _: 0, "unclear", "hardly recalls even at the near end"),
    ],
)
def test_other_curves_are_named_and_have_no_edge(chance, verdict, words):
    with recalling(chance) as (url, _):
        found = search(url)
    assert (found.verdict, found.edge, found.edge_low) == (verdict, None, None)
    assert words in said(found)


@pytest.mark.parametrize("how", ["refuses", "cuts"])
def test_over_the_length_a_servers_limit_is_found_and_is_no_miss(how):
    def answer(path, request):
        if count(request["prompt"]) <= 700:
            return completion(request["prompt"], window(10**6))
        return (400, {"error": "too long"}) if how == "refuses" else completion(request["prompt"], window(10**6), 700)

    with api(answer) as (url, requests):
        found = search(url, over="length")
    answer_tokens = (found.items["length"] - found.items["sent_tokens"]).min()
    assert abs(found.edge - 700 - answer_tokens) <= 21
    assert (found.summary["cause"].tolist(), len(requests) <= 140) == (["limit"], True)
    assert re.search(r"the server's limit is at length .* asked for up to \d+ new tokens", said(found))
    assert found.items["mistake"].isna().all()


def test_over_the_length_only_the_length_moves(tmp_path):
    model = recalls_if(lambda slot, between, distance, position: position < 300)
    options = {"context_length": 512, "examples": 8, "shots": 0, "save_inputs": True, "progress": False}
    found = locate(model, over="length", tokenizer=tokenizer(), out=tmp_path, **options)
    assert (found.summary["cause"].tolist(), abs(found.edge - 340) < 45) == (["recall"], True)
    items = read_items(tmp_path)
    assert all(len(item["input_ids"]) == item["length"] for item in items)
    assert len({item["query_span"][0] - item["source_span"][1] for item in items}) == 1
    assert len({tokenizer().decode(item["input_ids"]).count("Code ") for item in items}) == 1


def test_a_stopped_search_ends_as_an_unbroken_one(located, tmp_path, monkeypatch):
    add, saved = Store.add, []

    def add_until_stopped(store, curve, scores):
        if len(saved) == 26:
            raise KeyboardInterrupt
        saved.extend(scores)
        add(store, curve, scores)

    with recalling(window(400)) as (url, requests):
        with monkeypatch.context() as patched:
            patched.setattr(Store, "add", add_until_stopped)
            with pytest.raises(KeyboardInterrupt):
                search(url, tmp_path)
        assert "incomplete, with 26 rows scored" in said(load_results(tmp_path))
        requests.clear()
        found = search(url, tmp_path)
        assert len(requests) <= len(found.items) - 26 + 8 + 2  # the saved rows that are asked again, and two trials
        with pytest.raises(UsageError, match="holds a search with --examples 16"):
            search(url, tmp_path, examples=32)
    columns = ["phase", "distance", "example", "exact_match"]
    pd.testing.assert_frame_equal(found.items[columns], located[0].items[columns])


def test_a_server_that_has_changed_is_searched_afresh(tmp_path):
    size = [400]
    with recalling(lambda distance, _: float(distance < size[0])) as (url, _):
        search(url, tmp_path, examples=8)
        size[0] = 200
        assert abs(search(url, tmp_path, examples=8).edge - 200) <= 16
    assert abs(load_results(tmp_path / "earlier" / "1").edge - 400) <= 16


def test_each_variant_has_a_search_and_the_ends_are_gated():
    with recalling(window(10**6)) as (url, _), recalling(window(400)) as (other, _):
        found = search(url, variants={"cut": {"endpoint": other}, "twice": {"repeat": "query"}}, max_drop=0.6)
    assert found.summary[["variant", "verdict"]].values.tolist() == [
        ["base", "no_edge"],
        ["cut", "edge"],
        ["twice", "no_edge"],
    ]
    assert (found.gate, {point.curve.split(",")[0] for point in found.failed_points}) == ("regressed", {"cut"})
    with pytest.raises(UsageError, match="several searches"):
        _ = found.edge


def test_a_gate_sees_an_edge_that_has_come_nearer_though_the_ends_agree(located):
    with recalling(window(200)) as (url, _):
        nearer = search(url)
        with pytest.raises(UsageError, match="do not vary the same thing"):
            compare(nearer, search(url, over="length", examples=6))
    gated = compare(located[0], nearer, max_drop=0.5)
    assert (gated.summary["lost"][0], gated.gate, gated.failed_points[0].rule) == (0, "regressed", "edge")
    assert "breaks sooner" in gated.gate_failures[0]
    assert compare(nearer, located[0], max_drop=0.5).gate == "pass"


def test_a_few_rows_that_can_never_be_scored_are_left_out():
    def answer(path, request):
        if luck(request["prompt"] + "filtered") < 0.04:
            return 200, {"choices": [{"text": "", "finish_reason": "content_filter"}]}
        return completion(request["prompt"], window(400))

    with api(answer) as (url, _):
        found = search(url)
    assert (found.failed, abs(found.edge - 400) <= 8, found.summary["unscored"][0] > 0) == (False, True, True)
    assert "could not be scored are left out" in found.content().caveats[-1]


def test_a_refusal_for_another_reason_is_no_limit():
    def answer(path, request):
        return completion(request["prompt"], window(10**6)) if len(requests) < 39 else (400, {"error": "no credit"})

    with api(answer) as (url, requests):
        found = search(url, over="length")
    assert (found.failed, found.verdict, "no credit" in found.summary["error"][0]) == (True, "unclear", True)


@pytest.mark.parametrize("over", ["distance", "length"])
def test_records_are_searched_too(over):
    options = {"data": RECORDS, "context_length": 768, "examples": 6, "shots": 0, "progress": False}
    found = locate(language_model(), over=over, tokenizer=tokenizer(), **options)
    assert (found.summary["shape"].tolist(), found.items["record_sha256"].nunique()) == (["no_signal"], 11)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "depth"}, "choose distance or length"),
        ({"examples": 4}, "from 6 to 128"),
        ({"layout": "scattered"}, "does not apply to locate"),
        ({"context_length": [512, 1024]}, "give one"),
        ({"distances": [0, 500]}, "give the ends of the range to search"),
        ({"context_length": 96}, "too little room for a search"),
        ({"over": "length", "distances": [100, 200]}, "with --over length, give one"),
        ({"over": "length", "context_length": [64, 1024]}, "tokens on"),
        ({"over": "length", "anchor": "source"}, "only has more tokens after its answer"),
        ({"data": RECORDS, "examples": 128}, "needs 544 records"),
    ],
)
def test_bad_input_is_refused_before_any_request(options, message, tmp_path):
    with recalling(window(1)) as (url, requests), pytest.raises(UsageError, match=message):
        search(url, tmp_path / "out", **options)
    assert (requests, (tmp_path / "out").exists()) == ([], False)


@pytest.mark.slow
def test_at_131072_tokens_it_sends_an_eighth_of_the_earlier_default_probe_in_under_a_gigabyte(tmp_path):
    llm = save_language_model(tmp_path / "llm")
    script = "import sys; from eval_harness.cli import main\ntry: main()\n"
    script += "finally: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], file=sys.stderr)"

    def answer(path, request):
        """It takes a distance from the characters, since counting so many tokens would be most of the test's time."""
        prompt = request["prompt"]
        fact = re.search(rf"Code {prompt.split()[-2]} =([ \w]+\.)", prompt)
        is_right = fact and luck(prompt) < (0.95 if 1 - fact.end() / len(prompt) < 70_000 / 131_072 else 0.2)
        return 200, {"choices": [{"text": fact[1] if is_right else " unknown."}]}

    with api(answer) as (url, requests):
        flags = ["--endpoint", url, "--tokenizer", llm, "--context-length", 131_072, "--concurrency", 16, "--json"]
        done = python("-c", script, "locate", "served", *flags, cwd=tmp_path)
    found, kilobytes = json.loads(done.stdout), int(done.stderr.split()[-1])
    print(found["edge"], found["edge_low"], found["edge_high"], len(requests), found["sent_tokens"], kilobytes)
    assert abs(found["edge"] - 70_000) <= 0.03 * 131_072
    assert (len(requests) <= 128, len(requests) * 131_072 <= 147e6 / 8, kilobytes < 10**6) == (True, True, True)


@pytest.mark.slow
def test_a_real_caches_window_is_found_to_within_a_facts_length():
    found = locate("HuggingFaceTB/SmolLM2-135M", context_length=512, cache="window:256", progress=False)
    assert abs(found.edge - 256) <= 6


@pytest.mark.slow
def test_two_processes_ask_the_rows_of_one(tmp_path):
    llm = save_language_model(tmp_path / "llm", "llama")
    alone = locate(llm, context_length=256, examples=6, progress=False)
    words = ["locate", llm, "--context-length", 256, "--examples", 6, "--out", tmp_path / "two"]
    torchrun(["--nproc-per-node", 2], *words).finish()
    columns = ["phase", "distance", "example", "logprob"]
    pd.testing.assert_frame_equal(load_results(tmp_path / "two").items[columns], alone.items[columns], atol=1e-3)
