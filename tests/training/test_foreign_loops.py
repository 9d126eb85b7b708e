"""An encoding's warm-up happens under `Trainer`, and no other loop can leave it out in silence."""

import pytest
import torch
from support import ROOT, perturbed_model, random_ids
from transformers import Trainer, TrainerCallback, TrainingArguments

from distgen_hf import DistGenForCausalLM
from distgen_hf.training.recipe import Recipe

IDS = random_ids(4)
ONSETS = [Recipe(steps=8).onset(step) for step in range(8)]


def new_trainer(model, rows, folder, **settings):
    quiet = {"save_strategy": "no", "use_cpu": True, "disable_tqdm": True, "report_to": []}
    return Trainer(model, TrainingArguments(folder, **quiet | settings), train_dataset=rows)


def onsets_under_trainer(model, folder, resume=None, **settings):
    seen = []

    class Watcher(TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            seen.append(model.model.encodings["latest"].onset)

    trainer = new_trainer(model, [{"input_ids": ids, "labels": ids} for ids in IDS], folder, max_steps=8, **settings)
    trainer.add_callback(Watcher())
    trainer.train(resume)
    return seen


def test_trainer_gets_the_warm_up_of_our_loop_and_resumes_it(tmp_path):
    settings = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
    settings |= {"save_strategy": "steps", "save_steps": 3}
    assert onsets_under_trainer(perturbed_model("rope/latest"), tmp_path, **settings) == ONSETS
    resumed = onsets_under_trainer(perturbed_model("rope/latest"), tmp_path, tmp_path / "checkpoint-3", **settings)
    assert resumed == ONSETS[3:]


def take_steps(model, count, before_each=lambda step: None):
    optimizer = torch.optim.AdamW(model.train().parameters())
    for step in range(count):
        before_each(step)
        model(IDS, labels=IDS).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def test_another_loop_is_stopped_until_it_gives_its_step():
    model = perturbed_model("rope/latest")
    with pytest.raises(RuntimeError, match=r"'latest' has a warm-up.*set_training_step\(step, steps\)"):
        take_steps(model, 2)
    take_steps(model, 4, lambda step: model.set_training_step(step, 8))
    assert model.model.encodings["latest"].onset == ONSETS[3] == 0.5


def test_only_a_model_that_needs_no_warm_up_goes_without(tmp_path):
    take_steps(perturbed_model("latest", encoding_options={"warm_up": False}), 2)
    perturbed_model("latest", trained_on={"seed": 0}).save_pretrained(tmp_path / "model")
    from_a_study = DistGenForCausalLM.from_pretrained(tmp_path / "model")
    take_steps(from_a_study, 2)
    assert onsets_under_trainer(from_a_study, tmp_path) == [1] * 8
    assert onsets_under_trainer(DistGenForCausalLM(from_a_study.config), tmp_path) == ONSETS


@pytest.mark.slow
def test_the_guides_model_learns_the_latest_value_under_trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    section = (ROOT / "docs/guides/own-trainer.md").read_text().partition("## Train a distgen model")[2]
    names = {}
    exec(section.partition("```python\n")[2].partition("```")[0], names)
    assert names["scores"]["exact_match"].min() >= 0.9
