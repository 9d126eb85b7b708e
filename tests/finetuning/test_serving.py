"""An adapter of any family loads in the class that its checkpoint names, and gives there what we scored."""

import copy
import json
import re
import sys

import peft
import pytest
import torch
import transformers
from language import plain_logprob, read_items, save_language_model, tokenizer
from safetensors.torch import load_file
from support import ROOT

sys.path.append(str(ROOT / "tests/probes"))
from test_families import DENSE, FAMILIES, LINEAR, TINY

from eval_harness import UsageError, probe, tune
from eval_harness.backends.local import adapters, checkpoints
from eval_harness.text.tokens import Tokens

QUICK = {"train.steps": 2, "train.learning_rate": 0.05, "train.warmup_steps": 1, "train.context_length": 96}
QUICK |= {"task.probe": "key_value", "task.chat": False, "task.shots": 0, "task.decoys": 1, "train.batch_size": 1}
QUICK |= {"eval.examples": 1, "eval.distances": 16, "train.precision": "fp32"}
EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
WITH_VISION = {
    "mistral3": {
        "text_config": {"model_type": "mistral", "sliding_window": None} | TINY | DENSE,
        "vision_config": EYES | {"model_type": "pixtral", "image_size": 16},
        "image_token_index": 3,
    },
    "qwen3_5": {
        "text_config": TINY | DENSE | LINEAR,
        "vision_config": {
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": 32,
        },
    },
}
LLAMA4 = DENSE | {"intermediate_size_mlp": 32, "num_local_experts": 2}
IN_CI = ("llama4_text", "mamba", "qwen3_5")  # with a router, a layer that is read directly, and a vision tower
TEXT_ONLY = {name: settings for name, (settings, *_) in FAMILIES.items()} | {"llama4_text": LLAMA4}


def save_family(family, folder):
    torch.manual_seed(0)
    if family in WITH_VISION:
        config = transformers.AutoConfig.for_model(family, **copy.deepcopy(WITH_VISION[family]))
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        config = transformers.AutoConfig.for_model(family, **TINY | TEXT_ONLY[family])
        model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    (folder / "processor_config.json").write_text("{}")
    return type(model)


@pytest.fixture
def quick(tmp_path, monkeypatch):
    """Without the figures, which take longer than these models."""
    monkeypatch.setattr("eval_harness.folders.kind.ResultFolder.draw", lambda *_: None)
    monkeypatch.setattr("eval_harness.folders.tuning.plot", lambda *_, **__: b"")
    monkeypatch.setattr("eval_harness.commands.tune.plain_loss", lambda *_: 1.0)

    return lambda **more: tune(
        tmp_path / "base", QUICK, context_length=72, out=tmp_path / "out", progress=False, **more
    )


def scored_row(tuned, tmp_path):
    """The first item after tuning, with the tokens of its row."""
    rows = {"context_length": 72, "distances": 16, "examples": 1, "shots": 0, "decoys": 1}
    probe(tuned.folder / "adapter", out=tmp_path / "again", save_inputs=True, progress=False, **rows)
    item = read_items(tmp_path / "again")[0]
    assert item["logprob"] == pytest.approx(tuned.after.items["logprob"][0], abs=2e-3)
    assert item["logprob"] != pytest.approx(tuned.before.items["logprob"][0], abs=1e-2)
    return item


@pytest.mark.parametrize(
    "family",
    [name if name in IN_CI else pytest.param(name, marks=pytest.mark.slow) for name in TEXT_ONLY | WITH_VISION],
)
def test_the_adapter_loads_in_the_checkpoints_own_class(family, quick, tmp_path):
    own_class = save_family(family, tmp_path / "base")
    tuned = quick()
    item, adapter = scored_row(tuned, tmp_path), tuned.folder / "adapter"
    served = peft.PeftModel.from_pretrained(own_class.from_pretrained(tmp_path / "base"), adapter)
    assert plain_logprob(served, item) == pytest.approx(item["logprob"], abs=2e-3)

    weights = load_file(adapter / adapters.WEIGHTS)
    assert all(weight.any() for weight in weights.values())  # a layer without a gradient would have kept its zeros
    assert not [name for name in weights if re.search(r"vision|visual|router|\.gate\.|\.experts\.|dt_proj", name)]


@pytest.mark.parametrize("family", WITH_VISION)
def test_a_vision_model_is_merged_whole_and_its_cards_load_it(family, quick, tmp_path):
    own_class = save_family(family, tmp_path / "base")
    tuned = quick(merge=True)
    item = scored_row(tuned, tmp_path)
    assert (
        load_file(tuned.folder / "model/model.safetensors").keys()
        == load_file(tmp_path / "base/model.safetensors").keys()
    )
    assert (tuned.folder / "model/processor_config.json").is_file()
    for name in ("adapter", "model"):
        (snippet,) = re.findall(r"```python\n(.*?)```", (tuned.folder / name / "README.md").read_text(), re.DOTALL)
        exec(snippet.replace("path/to/this/folder", str(tuned.folder / name)), found := {})
        assert own_class in map(type, found["model"].modules())
        assert plain_logprob(found["model"], item) == pytest.approx(item["logprob"], abs=2e-3)


def test_an_adapter_of_the_text_class_still_loads(tmp_path):
    save_family("qwen3_5", tmp_path / "base")
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), lora)
    model.save_pretrained(tmp_path / "adapter")
    probe(tmp_path / "adapter", context_length=200, distances=60, examples=1, save_inputs=True, out=tmp_path / "out")
    item = read_items(tmp_path / "out")[0]
    assert plain_logprob(model, item) == pytest.approx(item["logprob"], abs=1e-3)


def test_an_adapter_may_bring_added_tokens(tmp_path):
    words = copy.deepcopy(tokenizer())
    words.add_tokens([" Code", *(f"<extra{number}>" for number in range(4010 - len(words)))][::-1])
    model = transformers.AutoModelForCausalLM.from_pretrained(save_language_model(tmp_path / "base", "llama"))
    model.resize_token_embeddings(len(words))
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    words.save_pretrained(tmp_path / "adapter")
    probe(tmp_path / "adapter", context_length=200, distances=60, examples=1, save_inputs=True, out=tmp_path / "out")
    item = read_items(tmp_path / "out")[0]
    assert max(item["input_ids"]) >= 4000
    stock = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    assert plain_logprob(stock, item) == pytest.approx(item["logprob"], abs=1e-3)


def test_an_adapter_is_kept_apart_from_a_quantized_model(quick, tmp_path, monkeypatch):
    model = peft.get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(save_language_model(tmp_path / "base", "llama")),
        peft.LoraConfig(),
    )
    for settings, is_merged in ((None, True), ({"quant_method": "bitsandbytes"}, False)):
        model.config.quantization_config = settings
        with adapters.merged(model):
            assert bool(model.get_model_status().merged_adapters) == is_merged

    path = tmp_path / "base/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": settings}))
    monkeypatch.setattr(checkpoints.Checkpoint, "load", None)
    with pytest.raises(UsageError, match="--merge: quantized weights would round the adapter away"):
        quick(merge=True)


def test_on_a_mac_all_steps_stay_on_one_device(quick, tmp_path, monkeypatch):
    save_language_model(tmp_path / "base", "llama")
    monkeypatch.setattr("eval_harness.backends.local.model.torch.backends.mps.is_available", lambda: True)
    tuned = quick()
    assert tuned.before.meta.device == tuned.after.meta.device == tuned.meta.training["device"]


def test_a_turn_ends_with_the_templates_own_token():
    (end,) = Tokens(tokenizer(), chat=True, name="").answer_end
    assert (tokenizer().decode(end), tokenizer().eos_token) == ("<|end|>", "</s>")
