"""Save a model with random weights, whose speed and memory can be measured where the real ones are out of reach."""

import argparse

import torch
from llm_memory import LLAMA_8B
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, LlamaConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub id or a folder, which gives the tokenizer and the shape")
    parser.add_argument("out")
    parser.add_argument("--llama-8b", action="store_true", help="take the shape of an 8B Llama instead")
    given = parser.parse_args()
    config = LlamaConfig(**LLAMA_8B) if given.llama_8b else AutoConfig.from_pretrained(given.model)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(given.out)
    AutoTokenizer.from_pretrained(given.model).save_pretrained(given.out)


if __name__ == "__main__":
    main()
