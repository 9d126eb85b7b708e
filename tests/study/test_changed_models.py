"""`evaluate_model` tests the very model that it is given, or refuses it."""

import pytest
import torch
from language import language_model
from support import BUILT_IN, perturbed_model

from eval_harness import UsageError, evaluate_model

TESTS = {"train.distances": "2-4", "task.copy_length": 2, "task.context_length": 32}
TESTS |= {"eval.distances": [3, 9], "eval.examples": 4}


def logprobs(model, out=None):
    return evaluate_model(model, TESTS, out=out, progress=False).items["logprob"].tolist()


def silence_the_embeddings(model):
    model.get_input_embeddings().register_forward_hook(lambda module, arguments, output: output * 0)
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_hook_on_a_distgen_model_counts(dtype):
    model = perturbed_model().to(dtype).train()
    model.lm_head.register_forward_hook(lambda module, arguments, logits: logits * 0)
    uniform = -2 * torch.tensor(model.config.vocab_size).log().item()
    assert logprobs(model) == pytest.approx([uniform] * 8)
    assert (model.training, model.dtype) == (True, dtype)


def test_saved_scores_are_kept_only_for_a_model_that_still_gives_them(tmp_path):
    model = language_model()
    assert logprobs(model, tmp_path) == logprobs(model, tmp_path)
    with pytest.raises(UsageError, match="no longer gives its saved scores"):
        logprobs(silence_the_embeddings(model), tmp_path)


def test_a_cache_that_loses_something_is_refused_and_no_built_in_one_is():
    model = language_model()
    model.generation_config.update(cache_implementation="quantized", cache_config={"backend": "fp8"})
    with pytest.raises(UsageError, match="its cache loses something"):
        logprobs(model)
    for encoding in BUILT_IN:
        assert len(logprobs(perturbed_model(encoding))) == 8
    assert len(logprobs(perturbed_model("rope/none", window=[3, 0], convolution=[4, 0]))) == 8
