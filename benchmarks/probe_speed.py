"""`distgen probe` beside lm-evaluation-harness's log-likelihood scoring: the same model, rows and threads.

Our time is the whole call: hashing the weights, building the rows, the check against a plain pass, scoring, the
tables and the report. Theirs is the scoring alone, of rows that are already tokenized. Every row costs them
one pass up to its answer's end. With --sample they are timed on rows of all lengths, and the time is scaled up.
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from common import machine, product_rate, timed
from lm_eval.models.huggingface import HFLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from distgen_hf.training.cpu import fast_products
from eval_harness import probe
from eval_harness.backends.local import passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--context-length", type=int, default=768)
    parser.add_argument("--examples", type=int, default=64)
    parser.add_argument("--anchor", default="query")
    parser.add_argument("--distances", type=int, default=16, help="how many")
    parser.add_argument("--step", type=int, help="between them; by default as large as fits")
    parser.add_argument("--sample", type=int, help="rows to time them on; by default all")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8], help="theirs; the fastest is used")
    options = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    nearest, farthest = 48, options.context_length - 104  # key_value's distances that are not exposed
    step = options.step or (farthest - nearest) // (options.distances - 1)
    distances = range(nearest, farthest + 1, step)[: options.distances]

    with tempfile.TemporaryDirectory() as out:
        settings = {"context_length": options.context_length, "distances": distances, "anchor": options.anchor}
        settings |= {"examples": options.examples, "tokenizer": tokenizer, "save_inputs": True}
        fed, forward = [], passes.forward

        def counted(model: Any, rows: Sequence[Sequence[int]], *more: Any, **keywords: Any) -> Any:
            fed.append(len(rows) * len(rows[0]))
            return forward(model, rows, *more, **keywords)

        with mock.patch.object(passes, "forward", counted):
            ours = timed(lambda: probe(model, out=out, progress=False, **settings))
        items = [json.loads(line) for line in Path(out, "items.jsonl").read_text().splitlines()]
    rows, their_tokens = len(items), sum(item["answer_span"][1] for item in items)
    every = max(rows // (options.sample or rows), 1)
    items = sorted(items, key=lambda item: item["answer_span"][1])[every // 2 :: every]
    spans = ((item["input_ids"], *item["answer_span"]) for item in items)
    requests = [(None, ids[:start], ids[start:end]) for ids, start, end in spans]

    harnesses = [HFLM(model, tokenizer=tokenizer, batch_size=size) for size in options.batch_sizes]
    trial = requests[: max(options.batch_sizes)]  # it warms them up too
    fastest = min(harnesses, key=lambda each: timed(lambda: each._loglikelihood_tokens(trial, True)))
    scores: list[tuple[float, bool]] = []
    theirs = timed(lambda: scores.extend(fastest._loglikelihood_tokens(requests, True))) * rows / len(items)

    gap = max(abs(item["logprob"] - logprob) for item, (logprob, _) in zip(items, scores, strict=True))
    agree = sum(item["exact_match"] == greedy for item, (_, greedy) in zip(items, scores, strict=True))
    print(f"{machine(device)}; {options.model}, {rows} rows of {options.context_length}")
    print(
        f"distgen {ours:.1f} s, lm-evaluation-harness {theirs:.1f} s (batch {fastest.batch_size}): {theirs / ours:.1f}x"
    )
    with fast_products(device):
        share = (
            2 * model.num_parameters(exclude_embeddings=True) * sum(fed) / ours / product_rate(device, torch.float32)
        )
    fewer = their_tokens / sum(fed)
    print(f"distgen fed {fewer:.1f} times fewer tokens, in {len(fed)} passes, at {share:.0%} of torch.mm's rate")
    print(f"largest difference in logprob {gap:.1e}; the same exact match in {agree} of {len(items)} rows")


if __name__ == "__main__":
    main()
