"""`distgen explain` on real weights with a known fault: a short sliding window, or RoPE past its trained length."""

import argparse

import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer, MistralForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from eval_harness import explain

MODEL = "HuggingFaceTB/SmolLM2-135M"  # trained on rows of up to 8,192 tokens
WINDOW, SINK = 256, 4


def attend_to_window_and_sink(module, query, key, value, mask, **options):
    """The row's first tokens stay visible, as in Xiao et al. (arXiv 2309.17453), since the model needs them."""
    keys = torch.arange(key.shape[2])
    distances = keys[-query.shape[2] :, None] - keys
    visible = (distances >= 0) & ((distances < WINDOW) | (keys < SINK))
    if mask is not None:
        visible = visible & (mask if mask.dtype == torch.bool else mask == 0)
    return sdpa_attention_forward(module, query, key, value, visible.reshape(1, 1, *visible.shape[-2:]), **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=["window", "window_and_sink", "rope"])
    parser.add_argument("--out")
    options = parser.parse_args()
    if options.fault == "window":  # Mistral's class is Llama's with a window
        model = MistralForCausalLM.from_pretrained(MODEL, dtype=torch.float32, sliding_window=WINDOW)
        rows = {"context_length": 512, "examples": 32}
    elif options.fault == "window_and_sink":
        AttentionInterface.register("sdpa", attend_to_window_and_sink)
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        rows = {"context_length": 512, "examples": 32}
    else:
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16, max_position_embeddings=16384)
        rows = {"context_length": 10240, "examples": 8}
    found = explain(model, tokenizer=AutoTokenizer.from_pretrained(MODEL), out=options.out, **rows)
    print(found.summary[["condition", "mean"]], found.budget, found.content().verdicts, sep="\n")


if __name__ == "__main__":
    main()
