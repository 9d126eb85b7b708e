"""A server's name says nothing of its weights, so its saved scores are never taken on trust."""

import pytest
from language import read_items, tokenizer
from test_endpoint import run, server, solved

from eval_harness import load_results


def wrong(prompt):
    return 200, solved(prompt)[1] | {"choices": [{"text": " no idea."}]}


def down(_):
    return 500, {}


def test_a_finished_probe_is_asked_afresh_and_the_earlier_result_kept(distgen, tmp_path):
    tokenizer().save_pretrained(tmp_path / "words")
    models = [solved]
    with server(lambda prompt, _: models[-1](prompt)) as (url, _):
        words = ["probe", "served", "--endpoint", url, "--tokenizer", "words", "--context-length", 128]
        words += ["--examples", 4, "--distances", 40, "--fail-under", 0.9, "--out", "out"]
        assert distgen(*words)[0] == 0
        models.append(wrong)
        status, _, errors = distgen(*words)
        assert (status, "The earlier result is in out/earlier/1" in errors) == (1, True)
        models.append(solved)
        assert distgen(*words)[0] == 0
    folders = ("out/earlier/1", "out/earlier/2", "out")
    assert [load_results(folder).results["exact_match"].item() for folder in folders] == [1, 0, 1]


def stopped_then(first, second, out):
    """The results of a probe that one model began and another is to finish, and the requests to the second."""
    models = [lambda prompt: first(prompt) if len(requests) < 70 else down(prompt)]
    with server(lambda prompt, _: models[-1](prompt)) as (url, requests):
        assert run(url, out, examples=32, retries=0, concurrency=1).failed
        models.append(second)
        requests.clear()
        return run(url, out, examples=32, retries=0), len(requests)


def test_a_stopped_probe_continues_on_the_same_model(tmp_path):
    results, requests = stopped_then(solved, solved, tmp_path)
    assert results.results[["n", "exact_match"]].values.tolist() == [[32, 1]] * 2
    assert requests < 3 * 32 / 2
    assert not (tmp_path / "earlier").exists()


@pytest.mark.parametrize(("first", "second", "score"), [(solved, wrong, 0), (wrong, solved, 1)])
def test_a_stopped_probe_never_blends_two_models(first, second, score, tmp_path):
    results, _ = stopped_then(first, second, tmp_path)
    assert results.results[["n", "exact_match"]].values.tolist() == [[32, score]] * 2
    kept = [item for item in read_items(tmp_path / "earlier" / "1") if item["status"] == "ok" and not item["control"]]
    assert {item["exact_match"] for item in kept} == {1 - score}


def test_a_server_that_slips_now_and_then_is_still_the_same(tmp_path):
    asked = set()

    def slips_once(prompt):
        is_new, _ = prompt not in asked, asked.add(prompt)
        return wrong(prompt) if is_new and len(asked) == 4 else solved(prompt)

    stopped_then(solved, slips_once, tmp_path)
    assert not (tmp_path / "earlier").exists()


def test_saved_rows_that_cannot_be_checked_are_left_as_they_are(tmp_path):
    with pytest.raises(ConnectionError, match="cannot check"):
        stopped_then(solved, lambda prompt: down(prompt) if "Code" in prompt else solved(prompt), tmp_path)
    assert sum(item["status"] == "ok" for item in read_items(tmp_path)) > 60
