import pytest
import torch
from language import language_model, tokenizer
from peft import PromptTuningConfig, get_peft_model
from transformers import Trainer, TrainingArguments

from distgen_hf import SkipCollator

IDS = tokenizer().encode("The code is river. It rained all day. Nobody came. The code is river")
ROW = {"input_ids": IDS, "labels": [-100] * (len(IDS) - 2) + IDS[-2:]}


def test_positions_jump_between_sentences_and_fill_the_context():
    torch.manual_seed(0)
    batch = SkipCollator(tokenizer(), context_length=500, skips=2)([ROW] * 300 + [{"input_ids": IDS[:4]}])
    positions = batch["position_ids"]
    jumps = (positions[:-1].diff() > 1).nonzero()[:, 1].unique()
    assert [tokenizer().decode(IDS[place]) for place in jumps] == ["."] * 3
    assert (positions[:, 0] == 0).all()
    assert (positions[:-1].diff() > 0).all()
    assert (positions.diff() >= 0).all()
    assert 490 < positions.max() < 500
    assert batch["attention_mask"][-1].tolist() == [1] * 4 + [0] * (len(IDS) - 4)
    assert batch["labels"][-1].tolist() == IDS[:4] + [-100] * (len(IDS) - 4)
    assert batch["labels"][0].tolist() == ROW["labels"]


def loss_under_trainer(collator, ids, folder):
    settings = TrainingArguments(folder, max_steps=1, save_strategy="no", use_cpu=True, disable_tqdm=True)
    rows = [ROW | {"input_ids": ids}]
    return Trainer(language_model(), settings, data_collator=collator, train_dataset=rows).train().training_loss


def test_a_token_before_a_gap_affects_the_loss_under_trainer(tmp_path):
    """The same batch without its mask shows that this test can fail."""
    collator = SkipCollator(tokenizer(), context_length=4000)

    def unmasked(features):
        return {key: value for key, value in collator(features).items() if key != "attention_mask"}

    def effect(collate):
        first, second = (loss_under_trainer(collate, [token, *IDS[1:]], tmp_path) for token in (100, 200))
        return abs(first - second)

    assert effect(collator) > 1e-3
    assert effect(unmasked) == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: language_model("recurrent"), "reads no position_ids"),
        (lambda: language_model("alibi"), "reads no position_ids"),
        (lambda: language_model("gpt2"), "has 256 positions"),
        (
            lambda: get_peft_model(language_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
            "drop position_ids",
        ),
    ],
)
def test_a_model_that_would_ignore_the_skips_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        SkipCollator(tokenizer(), context_length=1000, model=make())


def test_trainer_evaluates_without_skips(tmp_path):
    model, ids = language_model(), torch.tensor([IDS])
    settings = TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True)
    trainer = Trainer(model, settings, SkipCollator(tokenizer(), context_length=4000, model=model))
    plain = model(ids, labels=torch.tensor([ROW["labels"]])).loss.item()
    assert trainer.evaluate([ROW])["eval_loss"] == pytest.approx(plain)


def test_a_row_longer_than_the_context_is_refused():
    with pytest.raises(ValueError, match=f"has {len(IDS)} tokens"):
        SkipCollator(tokenizer(), context_length=5)([ROW])
