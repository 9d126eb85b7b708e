"""PEFT adapters, against peft's own forward pass."""

import json

import peft
import pytest
import torch
from language import save_language_model
from test_families import plain_scores, run
from transformers import AutoModelForCausalLM

from eval_harness import UsageError

CONFIGS = {
    "lora": lambda: peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules="all-linear", init_lora_weights=False),
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5),
    "prefix": lambda: peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5),
}


def adapted(folder, kind="lora"):
    base = AutoModelForCausalLM.from_pretrained(save_language_model(folder / "base", "llama"))
    model = peft.get_peft_model(base, CONFIGS[kind]()).eval()
    model.save_pretrained(folder / "tuned")
    return model


@pytest.mark.parametrize("kind", CONFIGS)
def test_an_adapter_is_probed_under_its_own_name(kind, tmp_path):
    model = adapted(tmp_path, kind)
    expected = pytest.approx(plain_scores(model), abs=1e-4)
    for source, name in ((tmp_path / "tuned", "tuned"), (model, "base+default")):
        results = run(source, tokenizer=None)
        assert results.summary["model"].tolist() == [name]
        assert results.items["logprob"].tolist() == expected
        assert kind != "lora" or "side by side" in str(results.manifest["scoring"])
    assert run(tmp_path / "base").items["logprob"].tolist() != expected


def test_a_folder_does_not_answer_for_an_adapter_that_has_changed(tmp_path):
    model = adapted(tmp_path)
    run([model, tmp_path / "tuned"], out=tmp_path / "out")
    with model.disable_adapter(), pytest.raises(UsageError, match="holds key_value of base"):
        run([model, tmp_path / "tuned"], out=tmp_path / "out")
    settings = tmp_path / "tuned" / "adapter_config.json"
    written = settings.read_text()
    settings.write_text(json.dumps(json.loads(written) | {"lora_alpha": 99}))
    with pytest.raises(UsageError, match=r"holds key_value of tuned .* with other settings"):
        run([model, tmp_path / "tuned"], out=tmp_path / "out")
    settings.write_text(written)
    model.base_model.model.model.layers[0].self_attn.q_proj.set_scale("default", 3)
    with pytest.raises(UsageError, match="with other settings"):
        run([model, tmp_path / "tuned"], out=tmp_path / "out")


@pytest.mark.parametrize(
    "change", [{"r": 4}, {"target_modules": ["q_proj"]}, {"target_modules": ["q_proj", "lm_head"]}]
)
def test_an_adapter_that_does_not_fit_is_refused(change, tmp_path):
    adapted(tmp_path)
    settings = tmp_path / "tuned" / "adapter_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | change))
    with pytest.raises(UsageError, match="does not fit its model"):
        run(tmp_path / "tuned")


def test_a_pickled_adapter_is_never_loaded(tmp_path):
    adapted(tmp_path)
    (tmp_path / "tuned" / "adapter_model.safetensors").unlink()
    torch.save({}, tmp_path / "tuned" / "adapter_model.bin")
    with pytest.raises(UsageError, match="Pickled weights are never loaded"):
        run(tmp_path / "tuned")
