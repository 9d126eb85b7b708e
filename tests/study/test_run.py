import json

import pandas as pd
import pytest
import torch
from support import TINY, learned_task, weights, write_study
from transformers import AutoModelForCausalLM

from eval_harness import UsageError, evaluate_model, load_results, run_study

PLUGIN = """
from dataclasses import dataclass
from distgen_hf import DelayTask, Encoding, register_encoding, register_task

print("noise on standard output")

@register_encoding("mine_decay")
class LogDecay(Encoding):
    @dataclass(frozen=True)
    class Options:
        strength: float = 1.0

    def bias(self, query, key, frame):
        return -self.options.strength * frame.offsets.clamp(min=0).log1p()

@register_task("plugin_sorted")
class SortedCopy(DelayTask):
    def solve(self, source):
        return sorted(source)
"""


def test_exact_match_agrees_with_generate(trained, trained_model):
    model, task = (
        AutoModelForCausalLM.from_pretrained(trained_model),
        learned_task(),
    )
    table = pd.read_csv(trained.folder / "results.csv").set_index("distance")
    assert table["exact_match"].between(0.1, 0.9).any()  # or the comparison would be too easy
    for distance, expected in table.iterrows():
        rows = task.test_rows(distance, range(24), band=[2, 3, 4])
        right, logprob = 0, 0.0
        for ids, labels in zip(torch.tensor(rows.input_ids), torch.tensor(rows.labels), strict=True):
            start = int((labels != -100).nonzero()[0])
            right += torch.equal(model.generate(ids[None, :start], max_new_tokens=2)[0], ids[: start + 2])
            logprob -= 2 * model(ids[None], labels=labels[None]).loss.item()
        assert (expected["n"], expected["exact_match"]) == (24, pytest.approx(right / 24))
        assert expected["logprob"] == pytest.approx(logprob / 24, abs=1e-4)


def test_the_folder_holds_the_promised_files(trained):
    results = pd.read_csv(trained.folder / "results.csv")
    assert ", ".join(results) == (
        "run, variant, task, encoding, positions, seed, context_length, distance, in_band, n, "
        "exact_match, ci_low, ci_high, token_accuracy, logprob"
    )
    assert results["distance"][results["in_band"]].tolist() == [2, 3, 4]
    (summary,) = pd.read_csv(trained.folder / "summary.csv").to_dict("records")
    assert summary["learned_band"] is True
    assert summary["in_band"] == pytest.approx(results["exact_match"][results["in_band"]].mean())
    assert summary["above_band"] < 0.9
    assert summary["source_blind"] == 1 / 256
    manifest = json.loads((trained.folder / "manifest.json").read_text())
    assert {"format_version", "versions", "device", "dtype", "seconds"} <= manifest.keys()
    assert trained.training["exact_match"].iloc[[0, -1]].round().tolist() == [0, 1]
    pd.testing.assert_frame_equal(load_results(trained.folder).results, trained.results)


@pytest.mark.slow
def test_side_by_side_with_plug_ins_equals_one_at_a_time_from_the_resolved_study(distgen, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    variants = {"mine": {"model.encoding": "mine_decay"}, "skip": {"model.positions": "skip"}}
    study = write_study(
        tmp_path, plugins=["mine.py"], variants=variants, sweep={"task.name": ["full_copy", "plugin_sorted"]}
    )
    status, output, _ = distgen("run", study, "--out", "first", "--jobs", 2)
    assert status == 0
    assert "did not learn its band" in output
    (tmp_path / "mine.py").unlink()
    again = run_study("first/study.yaml", out="second", jobs=1, progress=False)
    assert len(weights("first")) == 4
    assert weights("first") == weights("second")
    assert list(again.results)[-1] == "task.name"
    assert again.summary["source_blind"].iloc[1] == pytest.approx(2 / 256, abs=0.003)


def test_an_edit_redoes_only_the_runs_that_it_changes_and_keeps_the_old_ones(tmp_path):
    plugin, out = tmp_path / "mine.py", tmp_path / "out"
    study = TINY | {"plugins": [plugin], "variants": {"rope": {}, "mine": {"model.encoding": "mine_decay"}}}

    def finished_at(source):
        plugin.write_text(source)
        run_study(study, out=out, jobs=1, progress=False)
        return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("runs/*/result.json")}

    first, before = finished_at(PLUGIN), weights(out)
    assert finished_at("# A comment.\n" + PLUGIN) == first
    edited = finished_at(PLUGIN.replace("log1p", "sqrt"))
    assert [name for name in first if edited[name] != first[name]] == ["mine_seed0"]
    assert weights(out / "earlier" / "1") == {"mine_seed0": before["mine_seed0"]} != weights(out)
    with pytest.raises(UsageError, match=r"mine\.py has been edited since"):
        evaluate_model(out / "earlier" / "1" / "runs" / "mine_seed0" / "model", {"plugins": plugin}, progress=False)


def test_a_broken_plug_in_is_named_with_its_line(distgen, tmp_path):
    (tmp_path / "broken.py").write_text("import math\nmath.sqrt(-1)\n")
    status, _, errors = distgen("run", "quickstart", "plugins=broken.py")
    assert status == 2
    assert "broken.py:2" in errors


def test_every_training_option_changes_the_weights(tmp_path):
    changes = {
        "train.learning_rate": 0.1,
        "train.warmup_steps": 1,
        "train.decay_fraction": 1,
        "train.weight_decay": 0.5,
        "train.max_grad_norm": None,
        "train.precision": "bf16",
        "model.initializer_range": 0.02,
        "seed": 1,
    }
    variants = {"plain": {}} | {key: {key: value} for key, value in changes.items()}
    run_study(TINY | {"variants": variants}, out=tmp_path, jobs=1, progress=False)
    assert len(set(weights(tmp_path).values())) == len(variants)
