"""Curves during training, in a study and in anyone's Trainer, and tests of models that no study made."""

import pandas as pd
import pytest
import torch
from language import language_model, tokenizer
from support import TINY, weights
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

from distgen_hf import DistGenConfig, DistGenForCausalLM
from eval_harness import DistanceCallback, UsageError, evaluate_model, run_study

TASK = {"task.context_length": 32, "task.copy_length": 2, "train.distances": "2-4"}
TASK |= {"eval.distances": [3, 9], "eval.examples": 6}
PROBE = {"tokenizer": tokenizer(), "context_length": 128, "distances": [0, 40], "examples": 2}


def test_a_curve_at_a_step_is_that_of_the_checkpoint_and_changes_no_weight(tmp_path):
    plain = run_study(TINY, {"model.dropout": 0.1}, out=tmp_path / "plain", progress=False)
    watching = {"model.dropout": 0.1, "eval.every": 2, "train.keep_checkpoints": True, "train.checkpoint_every": 2}
    watched = run_study(TINY, watching, out=tmp_path / "watched", progress=False)
    assert weights(plain.folder) == weights(watched.folder)
    progress = pd.read_csv(watched.folder / "progress.csv").set_index("step")
    checkpoint = watched.folder / "runs" / "rope_seed0" / "checkpoints" / "step-2"
    kept = evaluate_model(checkpoint, {"eval.distances": [0, 3, 9]}, progress=False)
    assert progress.loc[2, "logprob"].tolist() == pytest.approx(kept.results["logprob"].tolist())
    assert progress.loc[4, "logprob"].tolist() == pytest.approx(watched.results["logprob"].tolist())
    assert (watched.folder / "progress.png").is_file()


class Tracker(TrainerCallback):
    def __init__(self):
        self.logs = []

    def on_log(self, args, state, control, logs, **_):
        self.logs.append(dict(logs))


def train(make_model, folder, **watched):
    torch.manual_seed(0)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(16, (16, 12))]
    settings = TrainingArguments(
        folder, max_steps=4, per_device_train_batch_size=2, logging_steps=1, save_strategy="no", use_cpu=True
    )
    tracker = Tracker()
    trainer = Trainer(make_model(), settings, train_dataset=rows, callbacks=[tracker])
    if watched:
        trainer.add_callback(DistanceCallback(trainer, every=2, **watched))
    trainer.train()
    return tracker.logs, trainer.model.state_dict()


@pytest.mark.parametrize(
    ("make_model", "watched", "key"),
    [
        (lambda: DistGenForCausalLM(DistGenConfig(dropout=0.1)), {"task": TASK}, "full_copy/exact_match_at_9"),
        (lambda: language_model("gpt2"), PROBE, "key_value_128/exact_match_at_40"),
    ],
    ids=["task", "probe"],
)
def test_the_callback_logs_curves_and_leaves_training_as_it_was(make_model, watched, key, tmp_path):
    (plain, plain_weights), (logs, found) = train(make_model, tmp_path), train(make_model, tmp_path, **watched)
    losses = [[log["loss"] for log in each if "loss" in log] for each in (plain, logs)]
    assert (len(losses[0]), losses[1]) == (4, losses[0])
    assert all(torch.equal(found[name], weight) for name, weight in plain_weights.items())
    assert sum(key in log for log in logs) == 3


class Wrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, input_ids):
        return self.inner(input_ids).logits


def test_a_llama_and_a_plain_module_are_tested_in_memory():
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    llama = LlamaForCausalLM(LlamaConfig(vocab_size=23, **shape))
    stock, plain = (evaluate_model(model, TASK, progress=False).results for model in (llama, Wrapper(llama)))
    assert plain["logprob"].tolist() == pytest.approx(stock["logprob"].tolist(), abs=1e-4)
    assert llama.training


def test_a_plain_module_gets_the_scores_of_the_model_inside_it(trained, trained_model):
    model = Wrapper(DistGenForCausalLM.from_pretrained(trained_model))
    same_rows = TASK | {"eval.distances": "all", "eval.examples": 24}
    found = evaluate_model(model, same_rows, progress=False).results
    assert found["exact_match"].tolist() == trained.results["exact_match"].tolist()


def test_a_module_that_reads_ahead_is_refused():
    class Ahead(torch.nn.Module):
        def forward(self, input_ids):
            return torch.nn.functional.one_hot(input_ids.roll(-1, dims=1), 23).float()

    with pytest.raises(UsageError, match="not causal"):
        evaluate_model(Ahead(), TASK, progress=False)
