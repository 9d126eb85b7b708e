import hashlib
import json
import re

import evaluate
import numpy as np
import pandas as pd
import pytest
import torch
from datasets import concatenate_datasets, load_dataset
from support import LEARNS, ROOT, TINY, python, weights
from transformers import AutoModelForCausalLM, AutoTokenizer

from eval_harness import UsageError, evaluate_model, export_dataset, metric_path, run_study

FILLED = {
    "full_copy_blank": "e06e3bcbd818f180b5794ab360028da3add4362e30d8b443511d1e04de0dd83b",
    "full_copy_noise": "87e0d741d59853c30b92980cb72c430b6bdeb66f9bdea82492b45496aab9a2ca",
    "selective_copy_blank": "a787e8a675188f5c2cb23fd0c97b46b78bcc441b6aca5ad01b7e9bffaa21f582",
    "selective_copy_noise": "db7d3f39ec0ecb203866b392dcbf2f5f0a988d8bb0266b79c342c4bb8b39a3ee",
}
CANONICAL = {
    "full_copy_blank": "4a577bd8b3fb88f7b506dcfd7ee9444adc68b026b8ad945df9c9741a9b55c747",
    "full_copy_noise": "444b57a3a3682782219bfa9ce1a9409f8b41b12bbb598aa3899e2ded3c2e3a9c",
    "selective_copy_blank": "712802b5fca5264601a1785f063c7615aaa73245d9e085c55cf95f3412468cd7",
    "selective_copy_noise": "48acfac8b380ea720fa3adfb7130d9a71d712578a68a1ee0768f715f13cdd2c4",
    "stream_copy": "09047565e788c0e782390e180d02c8202e359a34efcf1dab6e1832a11a3c4eaa",
    "stream_selective_copy": "c0d5bdeb614bfab4c5a7f95c59f27627d2c6cf209c2c025c7a8f514340431c02",
    "stream_copy_mixed": "188166ce8f2a009fa9eedfb388010fd51879d8f308b0a9a6d56349d4535587c9",
    "stream_selective_copy_mixed": "f2d83b3f0dc60788277a4ce6197f4bc6f33b883ad7c663daff3df3a318498c48",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "overrides"), [("delay-copy", []), ("delay-copy", ["eval.sources=fill"]), ("paper-data", [])]
)
def test_the_canonical_release_never_changes(study, overrides, tmp_path):
    folder = export_dataset(study, overrides, out=tmp_path / "data", progress=False)
    for config, record in json.loads((folder / "distgen.json").read_text())["configs"].items():
        digest = hashlib.sha256()
        for split in ("test_in_band", "test_out_of_band", "validation", "train"):
            table = pd.read_parquet(folder / config / f"{split}.parquet", columns=["input_ids", "labels"])
            digest.update(np.stack([np.stack(table[column]) for column in table], axis=1).astype("<i4").tobytes())
        assert digest.hexdigest() == record["content_sha256"] == (FILLED if overrides else CANONICAL)[config]


def test_columns_agree_with_each_other(exported, trained_model):
    tokenizer = AutoTokenizer.from_pretrained(trained_model)
    for split, rows in load_dataset(str(exported), "full_copy_noise").items():
        assert set(rows["distance"]) == ({0, 1, 5, 6, 7, 8} if split == "test_out_of_band" else {2, 3, 4})
        for row in rows.take(20):
            assert tokenizer(row["text"]).input_ids == row["input_ids"]
            assert row["text"].startswith(f"{row['prompt']} {row['answer']}")
            assert row["prompt"].rpartition("[ ")[2].startswith(row["answer"] + " ]")
            assert len(row["prompt"].rpartition("]")[2].split()) - 1 == row["distance"] == row["distances"][-1]
            assert sum(label != -100 for label in row["labels"]) == 2 * len(row["distances"])


def test_splits_share_no_row_even_where_rows_are_few(tmp_path):
    few = TINY | {"task": {"context_length": 16, "copy_length": 1, "layout": "end"}}
    folder = export_dataset(few, {"train.steps": 100}, out=tmp_path / "a", progress=False)
    splits = {split: rows["text"] for split, rows in load_dataset(str(folder)).items()}
    assert len(splits["train"]) == 400
    assert sum(len(set(rows)) for rows in splits.values()) == len(set().union(*splits.values()))
    with pytest.raises(UsageError, match="too few different rows"):
        export_dataset(few, {"eval.examples": 500}, out=tmp_path / "b", progress=False)
    assert not (tmp_path / "b").exists()


def test_an_export_overwrites_nothing(tmp_path):
    folder = export_dataset(TINY, out=tmp_path / "data", progress=False)
    assert export_dataset(TINY, out=folder, progress=False) == folder
    with pytest.raises(UsageError, match=r"seed is 0 there and 1 here"):
        export_dataset(TINY, {"seed": 1}, out=folder)
    with pytest.raises(UsageError, match="not empty"):
        export_dataset(TINY, out=tmp_path)
    with pytest.raises(UsageError, match="needs other rows"):
        export_dataset(TINY, {"sweep.task.layout": ["end", "single"]}, out=tmp_path / "other")


def test_a_run_reads_its_rows_from_a_dataset(tmp_path):
    folder = export_dataset(TINY, out=tmp_path / "data", progress=False)
    study = TINY | {"dataset": str(folder)}
    first = run_study(study, {"train.steps": 9}, out=tmp_path / "first", progress=False)
    run_study(tmp_path / "first" / "study.yaml", out=tmp_path / "second", progress=False)
    run_study(TINY, {"train.steps": 9}, out=tmp_path / "generated", progress=False)
    assert not first.failed
    assert weights(tmp_path / "first") == weights(tmp_path / "second") != weights(tmp_path / "generated")

    for key, value in {"task.copy_length": 3, "train.distances": 5, "eval.examples": 6, "eval.distances": 1}.items():
        with pytest.raises(UsageError, match=f"{key}: must be .*dataset"):
            run_study(study, {key: value}, out=tmp_path / "refused")
    path = folder / "full_copy_blank" / "train.parquet"
    rows = pd.read_parquet(path)
    rows[:8].to_parquet(path)
    with pytest.raises(UsageError, match="missing or damaged"):
        run_study(study, out=tmp_path / "refused")
    rows[::-1].to_parquet(path)
    with pytest.raises(UsageError, match="other settings"):
        run_study(study, {"train.steps": 9}, out=tmp_path / "first")


def test_the_metric_equals_the_harness(exported, trained_model):
    data = load_dataset(str(exported), "full_copy_blank")
    rows = concatenate_datasets([data["test_in_band"], data["test_out_of_band"]])[:]
    guesses = AutoModelForCausalLM.from_pretrained(trained_model)(torch.tensor(rows["input_ids"])).logits.argmax(-1)
    inputs = {
        "predictions": guesses[:, :-1],
        "references": np.array(rows["labels"])[:, 1:],
        "distances": rows["distance"],
    }
    metric = evaluate.load(metric_path())
    scores = metric.compute(**inputs, band=range(2, 5), table=True)
    expected = evaluate_model(trained_model, {"dataset": str(exported)}, progress=False)
    table = pd.DataFrame(scores["per_distance"])
    pd.testing.assert_frame_equal(table, expected.results[table.columns])
    shared = expected.summary.columns.intersection(scores)
    assert len(shared) == 10
    assert {key: scores[key] for key in shared} == expected.summary[shared].iloc[0].to_dict()
    with pytest.raises(ValueError, match="exactly one answer"):
        metric.compute(predictions=[[1, 2, 3]], references=[[1, -100, 3]], distances=[4], band=[4])


@pytest.mark.slow
def test_the_trainer_example_in_the_docs_learns(exported, tmp_path, monkeypatch):
    code = re.search(r"```python\n([^`]*Trainer\([^`]*)```", (ROOT / "docs" / "guides" / "hub.md").read_text())[1]
    smaller = {"data/delay-copy": str(exported), "range(15, 26)": "range(2, 5)", '"rope"': '"rope", hidden_size=32'}
    smaller |= {"max_steps=3000": f"max_steps={LEARNS['train']['steps']}, per_device_train_batch_size=16"}
    smaller |= {"3e-3": "5e-3", 'data["test_out_of_band"]': 'data["test_in_band"]', "eval_out_of_band": "eval_in_band"}
    for full, small in smaller.items():
        assert full in code
        code = code.replace(full, small)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert names["trainer"].evaluate(names["test"])["eval_in_band"] >= 0.9


@pytest.mark.slow
def test_lm_eval_gives_the_same_exact_match(exported, trained_model, tmp_path):
    model = ["--model_args", f"pretrained={trained_model},trust_remote_code=True", "--device", "cpu"]
    tasks = ["--include_path", exported / "lm_eval", "--tasks", "distgen_full_copy_blank", "--batch_size", "16"]
    python("-m", "lm_eval", *model, *tasks, "--output_path", tmp_path, cwd=tmp_path)
    theirs = json.loads(next(tmp_path.rglob("results*.json")).read_text())["results"]
    ours = evaluate_model(trained_model, {"dataset": str(exported)}, progress=False).summary.iloc[0]
    assert 0 < ours["out_of_band"] < 1
    for split in ("in_band", "out_of_band"):
        assert theirs[f"distgen_full_copy_blank_test_{split}"]["acc,none"] == pytest.approx(ours[split])
