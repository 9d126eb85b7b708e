"""`against`: a study's own variants are ranked among those of a finished study, or refused before they train."""

import shutil
from unittest import mock

import pandas as pd
import pytest
from support import TINY

from eval_harness import UsageError, compare, load_results, run_study, write_report
from eval_harness.commands.public_results import write_public_copy
from eval_harness.report.ranking import Entry, Ranking, describe_place
from eval_harness.storage.yaml_text import dump_yaml
from eval_harness.studies.plan import load_study

SWEEP = {"sweep": {"train.learning_rate": [1e-9, 2e-2], "seed": [0, 1, 2]}, "select": "train.learning_rate"}
RIVALS = {"rope": {"model.encoding": "rope"}, "alibi": {"model.encoding": "alibi"}}
MINE = {"mine": {"model.encoding": "t5", "model.encoding_options.num_buckets": 8}}


def run(study, out):
    return run_study(study, out=out, jobs=1, progress=False)


def board(results):
    """Leave out the interval of a difference, which is narrower where both sides have their items."""
    return [row | {"against the baseline": row["against the baseline"][:5]} for row in results.content().grids[0].rows]


@pytest.fixture(scope="module")
def rivals(tmp_path_factory):
    return run(TINY | SWEEP | {"variants": RIVALS}, tmp_path_factory.mktemp("rivals")).folder


@pytest.fixture(scope="module")
def ranked(rivals, tmp_path_factory):
    """Its rivals' own folder is gone."""
    copy = shutil.copytree(rivals, tmp_path_factory.mktemp("copy") / "theirs")
    results = run({"against": str(copy), "variants": MINE}, tmp_path_factory.mktemp("ranked"))
    shutil.rmtree(copy)
    return results


def test_the_ranking_is_that_of_one_study_with_all_the_variants(ranked, rivals, tmp_path):
    together = run(TINY | SWEEP | {"variants": RIVALS | MINE}, shutil.copytree(rivals, tmp_path / "all"))
    assert set(ranked.summary["variant"]) == {"mine"}
    assert board(ranked) == board(load_results(ranked.folder)) == board(together)
    rank = next(row["rank"] for row in board(together) if row["variant"].startswith("mine"))
    ((label, sentence),) = ranked.content().conclusion
    assert (label.startswith("mine"), sentence.startswith(f"has rank {rank} of 3")) == (True, True)
    assert "the baseline, rope" in sentence


def test_a_noisy_variant_far_behind_is_not_said_to_be_level_with_the_leader():
    def entry(label, scores):
        series = mock.Mock(label=label, exploratory=False, has_shortcut=False, test_rows="same", paired_items={})
        series.scores = pd.DataFrame({"n": [128]})
        return Entry(series, pd.Series(scores))

    mine = entry("mine", [0.05, 0.3, 0.8])
    sentence = describe_place(Ranking([entry("best", [0.9, 0.92, 0.94]), mine]), mine, "score")
    assert "The leader is best at 0.92. Each of the leader's seeds scores more" in sentence
    assert sentence.endswith("does not show that it is as good")


def test_a_rival_cannot_be_compared_item_by_item(ranked):
    with pytest.raises(UsageError, match="alibi is a rival"):
        compare(f"{ranked.folder}:alibi", f"{ranked.folder}:mine")


def test_a_new_name_reaches_a_papers_tables_and_may_hold_an_equals_sign(ranked, distgen, tmp_path):
    assert distgen("report", ranked.folder, "--format", "svg", "--rename", "mine=Ours (k=8)", "--out", "paper")[0] == 0
    table = (tmp_path / "paper/paper/leaderboard.md").read_text()
    assert ("Ours (k=8)" in table, "mine" in table) == (True, False)


def test_a_name_with_brackets_or_settings_can_be_renamed(distgen, monkeypatch):
    monkeypatch.setattr("eval_harness.write_report", write := mock.Mock(return_value="paper"))
    assert distgen("report", "any", "--rename", "gpt2 (2)=Ours (k=8)", "--rename", "rope, seed=1=RoPE")[0] == 0
    assert write.call_args.kwargs["rename"] == {"gpt2 (2)": "Ours (k=8)", "rope, seed=1": "RoPE"}


def test_its_folder_continues_without_the_rivals_own(ranked, tmp_path):
    folder = shutil.copytree(ranked.folder, tmp_path / "moved")
    assert board(run(folder, folder)) == board(ranked)


def test_a_papers_figure_draws_the_rivals_that_are_named(ranked, tmp_path):
    figure = (write_report(ranked, out=tmp_path, format="svg", lines=["alibi"]) / "distance.svg").read_text()
    assert ("alibi" in figure, "rope" in figure, "mine" in figure) == (True, False, False)


def test_a_published_copy_holds_nothing_of_the_rivals(ranked, tmp_path):
    write_public_copy(ranked, tmp_path)
    assert [path.name for path in tmp_path.rglob("*.*") if b"alibi" in path.read_bytes()] == []
    assert len(load_study(tmp_path).runs) == 6


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.steps=8", "train.steps is 4 there and 8 here"),
        ("variants.mine.model.window=4", "model.window is None there and 4 here"),
        ("variants.mine.train.attention_noise=3", "may differ from them only in model.encoding"),
        ("sweep.seed=[0,1]", "seed is . here and 2 there"),
        ("sweep.train.learning_rate=[1e-9,2e-2,1e-3]", "learning_rate is .* there and 0.001 here"),
        ("eval.examples=4", "eval.examples is 5 there and 4 here"),
        ("train.precision=bf16", "precision is 'fp32' there and 'bf16' here"),
        ("select=null", "select is"),
        ("variants.alibi={}", "has a variant called 'alibi' too"),
        ("against=nowhere", "nowhere is no results folder"),
    ],
)
def test_other_settings_are_refused_before_anything_trains(rivals, override, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        run_study({"against": str(rivals), "variants": MINE}, [override], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_rivals_plug_ins_never_run(rivals, tmp_path):
    folder = shutil.copytree(rivals, tmp_path / "theirs")
    (folder / "idea.py").write_text("raise SystemExit")
    with (folder / "study.yaml").open("a") as file:
        file.write("plugins: [idea.py]\n")
    (tmp_path / "mine.yaml").write_text(dump_yaml({"against": "theirs", "variants": MINE}))
    assert load_study(tmp_path / "mine.yaml").plugins == []


def test_a_null_in_a_joined_sweep_leaves_its_key_out():
    sweep = {"task.name, task.decoys, train.steps": [["full_copy", None, 5], ["keyed_copy", 1, 7]]}
    runs = load_study({"sweep": sweep}).runs
    assert [(run.settings.task.get("decoys"), run.settings.train.steps) for run in runs] == [(None, 5), (1, 7)]
