"""`distgen explain` on real weights with a known fault: a short sliding window, or RoPE past its trained length."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, MistralForCausalLM

from eval_harness import explain

MODEL = "HuggingFaceTB/SmolLM2-135M"  # trained on rows of up to 8,192 tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=["window", "rope"])
    parser.add_argument("--out")
    options = parser.parse_args()
    if options.fault == "window":  # Mistral's class is Llama's with a window
        model = MistralForCausalLM.from_pretrained(MODEL, dtype=torch.float32, sliding_window=256)
        rows = {"context_length": 512, "examples": 32}
    else:
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16, max_position_embeddings=16384)
        rows = {"context_length": 10240, "examples": 8}
    found = explain(model, tokenizer=AutoTokenizer.from_pretrained(MODEL), out=options.out, **rows)
    print(found.summary[["condition", "mean"]], found.budget, found.content().verdicts, sep="\n")


if __name__ == "__main__":
    main()
