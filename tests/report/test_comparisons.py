"""The leaderboard, and the comparisons of bands and of mixtures, on curves that are made up."""

import pandas as pd
import pytest
from scipy import stats
from support import TINY

from eval_harness import load_results, write_report
from eval_harness.analysis.runs import tabulate_runs
from eval_harness.analysis.scores import wilson
from eval_harness.folders.scores import StudyResults
from eval_harness.report.series import gather_series
from eval_harness.report.transfer import _by_rows, _transfers
from eval_harness.storage.folder import OutputFolder
from eval_harness.storage.manifests import StudyManifest
from eval_harness.studies.plan import load_study
from eval_harness.studies.run import describe

pytestmark = pytest.mark.renders

DISTANCES = [0, 3, 6, 20]


def made_up(study, curves):
    """`curves` are the runs' exact matches at DISTANCES, of 1,000 examples."""
    runs, outcomes = load_study(TINY | study).runs, {}
    for run, curve in zip(runs, curves, strict=True):
        scores = [
            {"distance": d, "in_band": d in run.settings.band, "n": 1000, "exact_match": score}
            | dict(zip(("ci_low", "ci_high"), wilson(score, 1000), strict=True))
            for d, score in zip(DISTANCES, curve, strict=True)
        ]
        outcomes[run.name] = {"scores": scores, "source_blind": 0, "seconds": 1, "ms_per_step": 5}
    described = {run.name: describe(run) for run in runs}
    manifest = StudyManifest(name="made up", axis=runs[0].settings.axis.kind, runs=described)
    return StudyResults(None, manifest, *tabulate_runs(manifest, outcomes))


def test_the_leaderboard_counts_every_seed_and_ranks_no_single_one():
    variants = {"a": {}, "b": {"model.encoding": "alibi", "sweep.seed": [0]}}
    curves = [[0, 1, 1, 0.2], [1, 1, 1, 0.4], [1, 0.1, 1, 1], [1, 1, 1, 0.7]]
    (grid,) = made_up({"variants": variants, "sweep": {"seed": [0, 1, 2]}}, curves).content().grids
    assert [list(row.values()) for row in grid.rows] == [
        ["a", "", "0.73 (0.00 to 1.00)", "", "2 of 3", "0.70", "0.00 at 0", "3-6"],
        ["b", "", "0.90", "needs 2 more seeds", "1 of 1", "1.00", "0.70 at 20", "0-6"],
    ]


def test_the_leaderboard_names_the_ranks_that_are_detectably_better():
    means = {"rope": 0.2, "alibi": 0.9, "none": 0.89, "t5": 0.5, "fire": 0.21}
    curves = [[mean + luck, 1, mean + luck, mean + luck] for mean in means.values() for luck in (-0.01, 0, 0.01)]
    results = made_up({"sweep": {"model.encoding": list(means), "seed": [0, 1, 2]}}, curves)
    behind = {row["variant"]: row["behind ranks"] for row in results.content().grids[0].rows}
    assert behind == {"alibi": "", "none": "", "t5": "1-2", "fire": "1-3", "rope": "1-3"}


def test_bands_are_compared_on_the_distances_that_none_holds(tmp_path):
    curves = [[0.2, 1, 1, 0.0], [0.4, 1, 1, 0.2], [1, 1, 1, 0.6]]
    results = made_up({"sweep": {"train.distances": ["3", "3-6", "3,6"]}}, curves)
    assert [list(row.values()) for row in results.content().grids[0].rows] == [
        ["rope", "3", "1", "1 of 1", "0.10", "0.40"],
        ["rope", "3-6", "4", "1 of 1", "0.30", "0.30"],
        ["rope", "3,6", "2", "1 of 1", "0.80", "0.80"],
    ]
    write_report(results, out=tmp_path)
    assert (tmp_path / "diversity.png").is_file()


def test_transfer_is_paired_by_seed_at_equal_exposure(tmp_path):
    mix = {"train.mix.selective_copy": "6-9"}
    variants = {"alone": {}, "mixed": mix | {"train.batch_size": 8}, "half as many": mix | {"sweep.seed": [0]}}
    alone, mixed = [0.9, 0.6, 0.8], [0.5, 0.3, 0.3]
    curves = [[0, 1, score, 0] for score in (*alone, 1, *mixed)] + [[1, 0.5, 1, 1], [0, 1, 0, 0]]
    results = made_up({"variants": variants, "sweep": {"seed": [0, 1, 2, 3]}}, curves)
    (found,) = _transfers(gather_series([results]), _by_rows)
    assert (found.mixed.name, found.learned_pairs()["seed"].nunique()) == ("mixed", 3)
    gains = found.gains()
    assert gains.loc[6].tolist() == pytest.approx([-0.4, *stats.ttest_rel(mixed, alone).confidence_interval()])
    assert gains["low"][20] < 0 < gains["high"][20]  # equal scores are not certainty
    assert "-0.40 (-0.65 to -0.15)" in write_report(results, out=tmp_path).read_text()
    assert (tmp_path / "transfer.png").is_file()


def test_distances_outside_the_band_and_the_tuning_are_held_out(tmp_path):
    variants = {"tuned": {"eval.tuned_on": "0"}, "silent": {}}
    made = made_up({"variants": variants, "sweep": {"seed": [0, 1]}}, [[0, 1, 0.8, 0.5], [0, 1, 0.6, 0.1]] * 2)
    (folder := OutputFolder(tmp_path, StudyManifest)).begin(runs=made.meta.runs)
    made.publish(folder)
    results = load_results(tmp_path)
    assert results.results["held_out"].tolist() == [False, False, True, True] * 2 + [pd.NA] * 8
    assert results.summary[["tuned_on", "held_out", "held_out_worst"]].values.tolist()[:2] == [
        ["0", 0.65, 0.5],
        ["0", 0.35, 0.1],
    ]
    content = results.content()
    assert [row["held out"] for row in content.grids[0].rows] == ["0.50", ""]
    assert [row["worst held out"] for row in content.table] == ["0.50", "0.10", "", ""]
    assert "the settings of tuned were chosen on the distances 0." in content.notes[-1]
    assert "held_out" not in made_up({}, [[0, 1, 1, 1]]).results


def test_exploratory_variants_leave_a_crowded_figure():
    variants = {"firm": {"sweep.seed": [0, 1, 2]}} | {f"trial {number}": {} for number in range(6)}
    pictures = made_up({"variants": variants}, [[0, 1, 1, 0]] * 9).figures()
    assert [picture.name for picture in pictures] == ["distance", "distance-exploratory"]
