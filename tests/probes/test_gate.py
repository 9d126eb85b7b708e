"""`--max-drop` passes only what it has ruled out, and a comparison pairs only what is the same."""

import json
import re

import numpy as np
import pytest
from language import language_model, tokenizer
from scipy.stats import multinomial
from support import ROOT
from test_compare import run
from test_endpoint import solved

from eval_harness import UsageError, compare, probe

ROWS = {"layout": "block", "distances": [60, 120], "examples": 32}


def perfect(prompt, _):
    return solved(prompt)


def missing_every(step):
    def reply(prompt, number):
        return 200, solved(prompt)[1] | ({} if number % step else {"choices": [{"text": " no idea."}]})

    return reply


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return run(perfect, tmp_path_factory.mktemp("gate") / "good", **ROWS)


def test_a_measured_drop_beyond_the_margin_fails(good, distgen):
    worse = run(missing_every(9), "worse", concurrency=1, **ROWS)
    assert compare(good, worse).summary["difference"].item() < -0.05
    status, output, _ = distgen("compare", good.folder, worse.folder, "--max-drop", 0.05)
    assert (status, "A drop of that size cannot pass" in output) == (1, True)


def test_too_few_examples_fail_and_those_that_it_asks_for_pass(good, distgen):
    status, output, _ = distgen("compare", good.folder, good.folder, "--max-drop", 0.1)
    assert status == 1
    needed = int(re.search(r"about (\d+) examples on both sides", output)[1])
    more = run(perfect, "more", **ROWS | {"examples": needed})
    status, output, _ = distgen("compare", more.folder, more.folder, "--max-drop", 0.1)
    assert (status, "passed" in output) == (0, True)


def test_what_b_lacks_fails(good):
    wider = run(perfect, **ROWS | {"context_length": [256, 300]})
    assert not compare(good, wider, max_drop=0.5).failed
    assert compare(wider, good, max_drop=0.5).failed
    assert "context 300: B was not tested on this curve" in compare(wider, good, max_drop=0.5).gate_failures[0]
    (failure,) = compare(good, run(perfect, **ROWS | {"distances": [60]}), max_drop=0.5).gate_failures
    assert "B was not tested on the distance 120" in failure


@pytest.mark.parametrize("margin", [0.02, 0.05, 0.2])
@pytest.mark.parametrize("churn", [0, 0.02, 0.2])
@pytest.mark.parametrize("examples", [16, 64, 150])
def test_a_drop_of_the_margin_passes_at_most_one_time_in_twenty(margin, churn, examples):
    """Exactly, over all counts of lost and gained items, where B also gains a share `churn` and loses as many."""
    from eval_harness.analysis.gate import drop_bound

    counts = [(lost, gained) for lost in range(examples + 1) for gained in range(examples + 1 - lost)]
    passing = [each for each in counts if drop_bound(*np.divide(each, examples), examples) <= margin]
    outcomes = np.array([(*each, examples - sum(each)) for each in passing]).reshape(-1, 3)
    assert multinomial.pmf(outcomes, examples, [margin + churn, churn, 1 - margin - 2 * churn]).sum() <= 0.05


def test_records_are_paired_by_their_content(tmp_path):
    records = [json.loads(line) for line in (ROOT / "examples/records.jsonl").read_text().splitlines()]

    def probed(folder, chosen):
        (data := tmp_path / folder / "test.jsonl").parent.mkdir()
        data.write_text("".join(json.dumps(record) + "\n" for record in chosen))
        options = {"context_length": 256, "distances": [40], "shots": 0, "progress": False}
        return probe(language_model(), tokenizer=tokenizer(), data=data, **options)

    first = probed("first", records[:8])
    with pytest.raises(UsageError, match="no record that is known to be the same"):
        compare(first, probed("other", records[8:16]))
    assert compare(first, probed("shifted", records[3:11])).summary["n"].item() == 5
