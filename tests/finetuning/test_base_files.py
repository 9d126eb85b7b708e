"""A saved stock model is read alike by whatever reads its base, such as an older transformers."""

import json

import pytest
import torch
from language import language_model, tokenizer
from support import TINY
from transformers import AutoConfig, AutoModelForCausalLM

from eval_harness import run_study, tune

QUICK = {"train.steps": 1, "train.context_length": 96, "eval.examples": 1, "eval.distances": 20}
QUICK |= {"task.probe": "key_value", "task.chat": False, "task.shots": 0}


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A model in bfloat16, with configs as transformers 4 writes them."""
    folder = tmp_path_factory.mktemp("llm") / "tiny"
    language_model().to(torch.bfloat16).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    config = {
        key: value for key, value in read(folder / "config.json").items() if key not in ("rope_parameters", "dtype")
    }
    older = {"rope_theta": 100_000, "torch_dtype": "bfloat16", "_name_or_path": "/home/someone/tiny"}
    (folder / "config.json").write_text(json.dumps(config | older))
    older = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(read(folder / "tokenizer_config.json") | older))
    return folder


def merged(base, out):
    return tune(base, QUICK, context_length=200, merge=True, out=out, progress=False).folder / "model"


def trained_whole(base, out):
    run_study(TINY | {"model": {"pretrained": str(base)}}, out=out, progress=False)
    return out / "runs/tiny_seed0/model"


@pytest.mark.parametrize("save", [merged, trained_whole])
def test_the_configs_are_the_bases_own_but_for_the_dtype(base, save, tmp_path):
    saved, expected = save(base, tmp_path), read(base / "config.json") | {"torch_dtype": "float32"}
    del expected["_name_or_path"]
    assert read(saved / "config.json") == expected
    for name in ("tokenizer_config.json", "generation_config.json"):
        assert (saved / name).read_bytes() == (base / name).read_bytes()
    assert AutoModelForCausalLM.from_pretrained(saved).dtype == torch.float32


def test_an_architecture_has_its_rope_in_the_older_keys_too(tmp_path):
    rope = {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    run_study(
        TINY | {"model": {"architecture": "llama", "rope_parameters": rope, **sizes}}, out=tmp_path, progress=False
    )
    (saved,) = tmp_path.glob("runs/*/model")
    config = read(saved / "config.json")
    assert (config["rope_theta"], config["rope_scaling"]) == (500, {"rope_type": "linear", "factor": 2})
    assert AutoConfig.from_pretrained(saved).rope_parameters == rope
