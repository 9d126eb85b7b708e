import math

import pandas as pd
import pytest
from scipy import stats

from eval_harness.analysis.scores import score_answers, totals, wilson
from eval_harness.analysis.summary import summarize


@pytest.mark.parametrize(("right", "n"), [(0, 1), (0, 256), (3, 10), (255, 256), (32, 32)])
def test_wilson_equals_scipy(right, n):
    assert wilson(right / n, n) == pytest.approx(tuple(stats.binomtest(right, n).proportion_ci(method="wilson")))


def test_only_scored_tokens_count():
    items = score_answers([[1, 2, 9], [4, 0, 6]], [[1, 2, -100], [4, 5, 6]], [[-1, -1, -50], [-1, -2, -1]])
    scores = totals(pd.DataFrame(items | {"context_id": [0, 1]}))
    assert [scores[key] for key in ("n", "exact_match", "token_accuracy", "logprob")] == [2, 0.5, 0.8, -3]


def test_the_reach_ends_at_the_first_dip():
    summary = summarize({0: 1.0, 5: 0.2, 10: 0.9, 15: 1.0, 20: 0.9, 30: 0.95, 40: 0.5, 50: 1.0}, range(15, 26))
    assert summary == pytest.approx(
        {"in_band": 0.95, "below_band": 0.7, "above_band": 2.45 / 3, "out_of_band": 4.55 / 6, "ratio": 4.55 / 6 / 0.95}
        | {"worst": 0.2, "worst_distance": 5, "reach_low": 10, "reach_high": 30, "learned_band": True}
    )


def test_an_unlearned_or_untested_band_has_no_reach():
    unlearned, untested = summarize({1: 0.89, 2: 1.0}, [1]), summarize({2: 1.0}, [1])
    assert (unlearned["learned_band"], untested["learned_band"]) == (False, None)
    assert math.isnan(unlearned["reach_low"])
    assert math.isnan(untested["reach_low"])
