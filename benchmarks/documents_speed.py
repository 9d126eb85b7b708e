"""The time and memory of planning a probe among a folder of documents, a tenth of them, and too many.

The documents are model-written Markdown: this project's guides, with their paragraphs shuffled. Each folder is read in
a process of its own. The times leave out the imports, and the peak memory includes them.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

from common import peak_megabytes
from transformers import AutoTokenizer

from eval_harness import UsageError
from eval_harness.probing.plan import default_distances
from eval_harness.probing.rows.built_in import KeyValue
from eval_harness.probing.rows.layouts.block import Block
from eval_harness.probing.variants import parse_options
from eval_harness.records.documents import MAX_FILES
from eval_harness.text.tokens import Tokens

GUIDES = Path(__file__).parents[1] / "docs" / "guides"


def write_documents(folder: Path, count: int, characters: int) -> None:
    rng = random.Random(0)
    paragraphs = [each for page in sorted(GUIDES.glob("*.md")) for each in page.read_text("utf-8").split("\n\n")]
    for number in range(count):
        text = f"# Document {number}, “revised”\n"
        while len(text) < characters:
            text += f"\n{rng.choice(paragraphs)}\n"
        (path := folder / f"{number // 100}" / f"{number}.md").parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")


def measure(folder: Path, tokenizer: str, context_length: int) -> None:
    probe = KeyValue(Tokens(AutoTokenizer.from_pretrained(tokenizer), chat=False, name=tokenizer))
    cpu, wall = time.process_time(), time.perf_counter()
    try:
        layout = Block(probe, parse_options({"filler": folder}), context_length)
        outcome = f"{len(layout.arrange(default_distances([layout])).contexts)} rows"
    except UsageError as error:
        outcome = f"refused ({str(error).partition(': ')[2]})"
    times = f"{time.process_time() - cpu:.1f} s of CPU without git's, {time.perf_counter() - wall:.1f} s of wall time"
    print(f"{outcome} in {times}, with a peak of {peak_megabytes():.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=10_000)
    parser.add_argument("--characters", type=int, default=5000, help="of each document")
    parser.add_argument("--context-length", type=int, default=1024)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    options = parser.parse_args()
    sizes = [(options.documents // 10, options.characters), (options.documents, options.characters), (MAX_FILES + 1, 0)]
    for count, characters in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            write_documents(folder := Path(scratch), count, characters)
            megabytes = sum(path.stat().st_size for path in folder.rglob("*.md")) / 1e6
            print(f"{count:,} documents of {megabytes:.0f} MB: ", end="", flush=True)
            arguments = folder, options.tokenizer, options.context_length
            child = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
            child.start()
            child.join()


if __name__ == "__main__":
    main()
