"""On a GPU, `probe` and `tune` give the scores of a plain pass in float32 on the CPU."""

import pytest
import torch
from language import ARCHITECTURES, plain_logprob, read_items, save_language_model
from peft import PeftModel
from transformers import AutoModelForCausalLM

from eval_harness import probe, tune

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ROWS = {"context_length": 128, "distances": [10, 50], "examples": 4, "shots": 0, "decoys": 1}


def largest_error(folder, reference, out, **options):
    found = probe(folder, out=out, save_inputs=True, progress=False, **ROWS, **options)
    assert torch.cuda.get_device_name() in (found.folder / "manifest.json").read_text()
    return max(abs(item["logprob"] - plain_logprob(reference, item)) for item in read_items(out))


@pytest.mark.parametrize("kind", sorted(ARCHITECTURES.keys() - {"dynamic"}))  # whose RoPE differs in a plain pass
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-3), ("float16", 0.1), ("bfloat16", 0.8)])
def test_a_probe_in_each_precision(kind, dtype, tolerance, tmp_path):
    folder = save_language_model(tmp_path / "model", kind)
    reference = AutoModelForCausalLM.from_pretrained(folder)
    assert largest_error(folder, reference, tmp_path / "out", dtype=dtype) < tolerance


def test_a_model_that_lies_partly_on_the_host(tmp_path):
    folder = save_language_model(tmp_path / "model", "llama")
    places = {"model.layers.1": "cpu"} | dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm"], 0)
    places |= {"model.rotary_emb": 0, "lm_head": 0}
    reference = AutoModelForCausalLM.from_pretrained(folder)
    assert largest_error(folder, reference, tmp_path / "out", device_map=places) < 2e-3


def test_an_adapter_that_was_tuned_in_bfloat16_serves_on_the_cpu(tmp_path):
    folder = save_language_model(tmp_path / "model", "llama")
    settings = {"train.steps": 6, "train.learning_rate": 0.02, "eval.examples": 3, "eval.distances": [0, 40]}
    tuned = tune(folder, settings, context_length=300, out=tmp_path / "tuned", progress=False)
    assert (tuned.after.items["logprob"] - tuned.before.items["logprob"]).abs().mean() > 0.1
    base = AutoModelForCausalLM.from_pretrained(folder)
    reference = PeftModel.from_pretrained(base, tuned.folder / "adapter", torch_device="cpu")
    assert largest_error(tuned.folder / "adapter", reference, tmp_path / "out", dtype="float32") < 2e-3
