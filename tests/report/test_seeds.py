"""The seed is the unit: intervals beside SciPy's, false alarms in simulation, and what a study makes of them."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import TINY

from eval_harness import compare, evaluate_model, load_results, run_study, write_report
from eval_harness.analysis.intervals import difference_interval, mean_interval
from eval_harness.report.paper import as_latex, as_markdown

DRAWS = {
    "normal": lambda rng, shape: rng.normal(0.5, 0.1, shape),
    "near the ceiling": lambda rng, shape: rng.beta(8, 0.7, shape),
    "all or nothing": lambda rng, shape: 0.9 * (rng.random(shape) < 0.5) + 0.1 * rng.random(shape),
}


def test_intervals_are_those_of_scipy():
    rng = np.random.default_rng(0)
    for sizes, comparisons in itertools.product([(3, 3), (3, 10), (7, 4)], [1, 12]):
        one, other = rng.normal(0.5, 0.05, sizes[0]), rng.normal(0.6, 0.2, sizes[1])
        assert mean_interval(one) == pytest.approx(tuple(stats.ttest_1samp(one, 0).confidence_interval()))
        tests = [stats.ttest_ind(other, one, equal_var=pooled) for pooled in (False, True)]
        lows, highs = zip(*(test.confidence_interval(1 - 0.05 / comparisons) for test in tests), strict=True)
        assert difference_interval(one, other, comparisons=comparisons) == pytest.approx((min(lows), max(highs)))


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("seeds", "variants"), [(3, 2), (3, 13), (5, 5), (10, 2), (10, 13)])
def test_equal_variants_are_seldom_told_apart(draw, seeds, variants):
    trials, alarms = 3000 // variants, 0
    for baseline, *rest in DRAWS[draw](np.random.default_rng(1), (trials, variants, seeds)):
        intervals = (
            difference_interval(baseline, each, comparisons=len(rest), others=rest[:place] + rest[place + 1 :])
            for place, each in enumerate(rest)
        )
        alarms += any(low > 0 or high < 0 for low, high in intervals)
    assert stats.binomtest(alarms, trials, 0.05, alternative="greater").pvalue > 0.01


def test_a_real_difference_is_found():
    scores = np.random.default_rng(2).normal(0.5, 0.05, (200, 2, 5))
    assert np.mean([difference_interval(one, other + 0.2)[0] > 0 for one, other in scores]) > 0.95


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Two encodings, each with a rate that learns a little and one that learns nothing."""
    study = TINY | {
        "variants": {"rope": {}, "a_&_b": {"model.encoding": "alibi"}},
        "sweep": {"train.learning_rate": [1e-9, 2e-2], "seed": [0, 1, 2]},
        "select": "train.learning_rate",
    }
    changes = {"train.steps": 20, "train.warmup_steps": 0}
    return run_study(study, changes, out=tmp_path_factory.mktemp("swept"), jobs=1, progress=False)


def test_select_reports_only_the_setting_with_the_best_validation(swept):
    chosen = swept.summary[swept.summary["selected"]]
    assert (len(chosen), set(chosen["train.learning_rate"].astype(float))) == (6, {2e-2})
    (board,) = [grid for grid in swept.content().grids if grid.title == "Leaderboard"]
    assert [row["seeds that learned"] for row in board.rows] == ["0 of 3"] * 2
    assert all(row["rank"] for row in board.rows)


def test_compare_pools_the_seeds_of_two_variants(swept):
    (whole,) = compare(f"{swept.folder}:rope", f"{swept.folder}:a_&_b").summary.itertuples()
    chosen = swept.results[swept.results["run"].isin(swept.summary.query("selected")["run"])]
    means = chosen.groupby("variant")["exact_match"].mean()
    assert whole.difference == pytest.approx(means["a_&_b"] - means["rope"])
    assert whole.verdict == "no detectable difference"


def test_one_seed_against_another_gets_no_verdict(swept):
    runs = swept.summary.query("selected and variant == 'rope'")["run"]
    found = compare(*(swept.folder / "runs" / run for run in runs[:2]))
    assert found.summary["verdict"].tolist() == ["too few seeds"]
    assert "takes 3 on each" in found.content().verdicts[0][1]


def test_eval_takes_a_whole_study(swept):
    again = evaluate_model(swept.folder, {"eval.distances": [0, 3, 9]}, progress=False).summary
    chosen = swept.summary.query("selected")
    columns = ["variant", "seed", "in_band", "out_of_band"]
    pd.testing.assert_frame_equal(again[columns], chosen[columns].reset_index(drop=True))


@pytest.mark.parametrize("format", ["pdf", "svg"])
def test_a_papers_figures_have_the_width_and_the_lines_asked_for(swept, format, tmp_path):
    folder = shutil.copytree(swept.folder, tmp_path / "copy")
    paper = write_report(folder, format=format, lines=["rope"], width=4)
    figure = (paper / f"distance.{format}").read_bytes()
    if format == "pdf":
        assert b"/MediaBox [ 0 0 288 " in figure
    else:
        assert (b'width="288pt"' in figure, b"rope" in figure, b"a_&amp;_b" in figure) == (True, True, False)
    assert r"a\_\&\_b" in (paper / "leaderboard.tex").read_text()
    assert len(load_results(folder).summary) == 12


def test_text_stays_text_in_latex_and_markdown():
    table = pd.DataFrame([{"name": r"\input{x} 5% | <b>", "change": "-0.10 (-0.20 to +0.01)"}])
    assert r"\textbackslash{}input\{x\} 5\% \textbar{} \textless{}b\textgreater{} & $-$0.10" in as_latex(table, "")
    assert r"| \\input{x} 5% \| &lt;b&gt; | -0.10" in as_markdown(table, "")
