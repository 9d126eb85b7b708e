"""`distgen audit` beside the tokenizer's own batch encoding of the same contexts, and the audit's peak memory."""

import argparse
import csv
import itertools
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from common import machine, peak_megabytes, timed
from transformers import AutoTokenizer

from eval_harness import audit
from eval_harness.probing.rows.words import FILLER_WORDS, PAYLOAD_WORDS

BATCH = 500


def records(count: int, characters: int) -> Iterator[dict[str, str]]:
    rng, words = random.Random(0), [*FILLER_WORDS, *PAYLOAD_WORDS]
    for number in range(count):
        text = rng.choices(words, k=characters // 3)
        text[rng.randrange(characters // 10)] = answer = f"X{number}"
        yield {"context": " ".join(text)[:characters], "question": f"Code of {number}?", "answer": answer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", nargs="?", choices=["jsonl", "csv"], default="jsonl")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--records", type=int, default=100_000)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"records.{options.format}")
        with path.open("w", newline="") as file:
            if options.format == "csv":
                csv.writer(file).writerow(["context", "question", "answer"])
                csv.writer(file).writerows(record.values() for record in records(options.records, 2000))
            else:
                file.writelines(json.dumps(record) + "\n" for record in records(options.records, 2000))
        ours = timed(lambda: audit(path, tokenizer=tokenizer, out=Path(folder, "out"), progress=False))
    peak, theirs, contexts = peak_megabytes(), 0.0, (record["context"] for record in records(options.records, 2000))
    while batch := list(itertools.islice(contexts, BATCH)):
        theirs += timed(lambda: tokenizer(batch, add_special_tokens=False))
    print(f"{machine(torch.device('cpu'))}; {options.records:,} records of 2,000 characters as {options.format}")
    print(
        f"audit {ours:.1f} s, peak {peak:.0f} MB; the tokenizer alone {theirs:.1f} s: {theirs / ours:.2f} of its speed"
    )


if __name__ == "__main__":
    main()
