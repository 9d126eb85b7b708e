import json
import shutil

import pandas as pd
import pytest
import torch
from language import plain_logprob, read_items, save_language_model, tokenizer
from support import ROOT, python
from transformers import AutoModelForCausalLM

from eval_harness import UsageError, probe, tune
from eval_harness.analysis.comparison import overall
from eval_harness.commands.bundles import bundle
from eval_harness.finetuning.plain_text import SHIPPED
from eval_harness.folders.tuning import judge_tuning

SMALL = {"train.steps": 6, "train.learning_rate": 0.02, "eval.examples": 3, "eval.distances": [0, 40]}


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    return save_language_model(tmp_path_factory.mktemp("llm") / "tiny", "llama")


@pytest.fixture(scope="module")
def tuned(llm, tmp_path_factory):
    return tune(llm, SMALL, context_length=300, merge=True, out=tmp_path_factory.mktemp("tuned"), progress=False)


def test_it_writes_the_promised_files_and_labels_each_wording(tuned):
    for name in ("adapter/README.md", "adapter/curve.png", "before/report.html", "after/report.html", "compare.csv"):
        assert (tuned.folder / name).is_file()
    page, card = ((tuned.folder / name).read_text() for name in ("report.html", "adapter/README.md"))
    for text in (page, card.replace("\\", "")):
        assert "key_value (trained wording, held-out words)" in text
        assert "code (unseen wording, held-out words)" in text
        assert "{:.3f} before and {:.3f} after".format(*tuned.manifest["plain_loss"]) in text
    assert str(tuned.folder.parent) not in card
    assert {curve["prompt"] for curve in tuned.after.manifest["curves"]} == {"raw"}


def test_after_is_the_saved_adapter_and_the_merged_model(tuned, tmp_path):
    options = {"probe": ["key_value", "code"], "context_length": 300, "distances": [0, 40], "examples": 3}
    adapter = probe(tuned.folder / "adapter", out=tmp_path, save_inputs=True, progress=False, **options)
    assert adapter.items["logprob"].tolist() == pytest.approx(tuned.after.items["logprob"].tolist(), abs=2e-3)
    assert (tuned.after.items["logprob"] - tuned.before.items["logprob"]).abs().mean() > 0.1
    merged, item = AutoModelForCausalLM.from_pretrained(tuned.folder / "model"), read_items(tmp_path)[0]
    assert plain_logprob(merged, item) == pytest.approx(item["logprob"], abs=2e-3)


def test_the_loss_on_plain_text_is_transformers_own(tuned, llm):
    ids = tokenizer().encode(" " + SHIPPED.read_text().strip())
    rows = torch.tensor(ids).split(512)
    for folder, reported in zip((llm, tuned.folder / "model"), tuned.manifest["plain_loss"], strict=True):
        model = AutoModelForCausalLM.from_pretrained(folder)
        total = sum(model(row[None], labels=row[None]).loss.item() * (len(row) - 1) for row in rows)
        assert reported == pytest.approx(total / (len(ids) - len(rows)), abs=1e-3)


@pytest.mark.slow
def test_stock_peft_loads_the_adapter_without_this_package(tuned):
    code = f"""
import sys
sys.modules["distgen_hf"] = sys.modules["eval_harness"] = None
from peft import AutoPeftModelForCausalLM
model = AutoPeftModelForCausalLM.from_pretrained({str(tuned.folder / "adapter")!r})
print(all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name))
"""
    assert python("-c", code).stdout.strip() == "True"


@pytest.mark.parametrize(
    ("intervals", "loss", "verdict", "words"),
    [
        ([(0.1, 0.3), (0.1, 0.3)], 2.01, "helps", "no evidence of a repair of distance"),
        ([(0.1, 0.3), (-0.1, 0.3)], 2.0, "helps", "but not detectably on code"),
        ([(-0.1, 0.1), (-0.1, 0.3)], 1.9, "no better", "is no better"),
        ([(0.1, 0.3), (-0.3, -0.1)], 2.0, "harms", "detectably worse on code"),
        ([(0.1, 0.3), (0.1, 0.3)], 2.05, "harms", "rose by more than 2%"),
        ([(0.1, 0.3), (0.1, 0.3)], float("nan"), "harms", "rose by more than 2%"),
    ],
)
def test_the_verdict(intervals, loss, verdict, words, tuned):
    table = tuned.table.copy()
    table.loc[table["distance"].isna(), ["ci_low", "ci_high"]] = intervals
    found, sentence = judge_tuning(overall(table), [2.0, loss])
    assert found == verdict
    assert words in sentence


def test_a_gain_nearby_is_not_called_a_repair_of_distance(tuned):
    table = tuned.table.copy()
    columns = ["ci_low", "ci_high", "a_slope", "b_slope", "slope_change", "slope_low", "slope_high"]
    far_catches_up, near_catches_up = (0.1, 0.3, -0.2, 0, 0.2, 0.1, 0.3), (0.1, 0.3, 0.2, 0, -0.2, -0.3, -0.1)
    table.loc[table["distance"].isna(), columns] = [far_catches_up, near_catches_up]
    _, sentence = judge_tuning(overall(table), [2.0, 2.0])
    assert "helps more far away than nearby on key_value, and more nearby than far away on code" in sentence


def test_with_data_it_tests_on_held_out_contexts(distgen, llm, tmp_path):
    records = ROOT / "examples" / "records.jsonl"
    words = ["train.steps=2", "eval.examples=4", "eval.distances=[70,110]", "task.shots=0"]
    status, output, _ = distgen("tune", llm, *words, "--data", records, "--context-length", 300, "--out", "out")
    assert status == 0
    assert "data (held-out contexts)" in output
    assert "Loss on plain text" in output
    held = [json.loads(line) for line in (tmp_path / "out" / "held_out.jsonl").read_text().splitlines()]
    assert len(held) == 8
    answers = {item["answer"] for item in read_items(tmp_path / "out" / "after")}
    assert answers <= {record["answers"][0] for record in held}
    assert pd.read_csv(tmp_path / "out" / "compare.csv")["n"].tolist() == [4, 4, 8]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context_length": 5000}, "reads at most 4096"),
        ({"context_length": 0}, "context.length"),
        ({"overrides": ["train.stepz=3"]}, "Did you mean 'steps'"),
        ({"overrides": ["model.lora=0"]}, "trains an adapter"),
        ({"overrides": ["sweep.seed=[0,1]"]}, "one adapter"),
        ({"overrides": ["train.rows=spread"]}, "Choose from: branched, branched_near, decoys, near"),
        ({"overrides": ["train.context_length=20"]}, "do not hold 2 facts"),
        ({"overrides": ["train.distances=5"]}, "applies to a task of symbols"),
        ({"overrides": ["eval.text=missing.txt"]}, "eval.text.*missing.txt"),
        ({"data": ROOT / "tests/data/shapes/hotpotqa.json"}, "holding some out needs 8"),
        ({"split": "train"}, "does nothing without --data"),
    ],
)
def test_bad_input_is_refused_before_any_work(arguments, message, llm, tmp_path):
    with pytest.raises(UsageError, match=message):
        tune(llm, **arguments, out=tmp_path / "out", progress=False)
    assert not (tmp_path / "out").exists()


def test_other_settings_and_an_adapter_as_the_model_are_refused(tuned, llm, tmp_path):
    with pytest.raises(UsageError, match=r"another tuning .*steps is 6 there and 7 here"):
        tune(llm, SMALL | {"train.steps": 7}, context_length=300, out=tuned.folder, progress=False)
    with pytest.raises(UsageError, match="is an adapter"):
        tune(tuned.folder / "adapter", out=tmp_path, progress=False)


@pytest.mark.slow
def test_it_tests_the_distances_that_were_written_and_adapts_a_mamba(tmp_path):
    mamba = save_language_model(tmp_path / "mamba", "recurrent")
    overrides = {"train.steps": 1, "eval.examples": 1, "eval.distances": "largest", "task.chat": False, "task.shots": 0}
    tuned = tune(mamba, overrides | {"train.batch_size": 1}, context_length=100, out=tmp_path / "out", progress=False)
    tested = [curve["distances"] for curve in tuned.after.manifest["curves"]]
    assert tested == [run["eval"]["distances"] for run in tuned.manifest["runs"]]
    assert len(set(tested)) == 2


def test_an_adapter_that_does_harm_fails_the_command(distgen, llm):
    words = ["train.steps=3", "train.learning_rate=5", "task.probe=key_value", "eval.examples=1", "eval.distances=8"]
    exact = ["train.rows=decoys", "train.precision=fp32"]
    status, output, _ = distgen("tune", llm, *words, *exact, "--context-length", 128, "--out", "out")
    assert (status, "does harm" in output) == (1, True)


def test_it_counts_the_records_that_it_tested_and_those_left_out(distgen, llm, tmp_path):
    records = [json.loads(line) for line in (ROOT / "examples" / "records.jsonl").read_text().splitlines()]
    long = [each | {"question": each["question"] + " Please." * 60} for each in records[:9]]
    for name, chosen in {"test.jsonl": long + records[9:10], "train.jsonl": records[10:]}.items():
        (tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in chosen))
    words = ["train.steps=1", "train.data=train.jsonl", "eval.distances=70", "task.shots=0"]
    _, output, _ = distgen("tune", llm, *words, "--data", "test.jsonl", "--context-length", 300, "--out", "out")
    assert "1 of the 10 held out were tested, without 9 that need more than half" in " ".join(output.split())


def test_an_adapter_of_a_local_folder_is_pushed_with_the_base_that_its_config_names(tuned, tmp_path):
    config = shutil.copytree(tuned.folder / "adapter", tmp_path / "adapter") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "lab/base"}))
    assert b"base_model: lab/base" in bundle(config.parent, "lab/tuned", tmp_path).files["README.md"]
