"""A probe through a server, with each context's rows on one connection, and with rows spread over all of them."""

import argparse
from unittest import mock

from common import timed

from eval_harness import probe
from eval_harness.backends.servers import endpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    rows = {"context_length": 512, "distances": "50-400:50", "examples": 4, "layout": "scattered", "progress": False}

    def run(seed: int) -> float:
        """Each has a seed of its own, so that none finds another's rows in the server's cache."""
        found = []
        seconds = timed(lambda: found.append(probe(options.model, endpoint=options.url, seed=seed, **rows).summary))
        print(f"{seconds:.1f} s, {found[0]['cached_tokens'][0]:,} of {found[0]['prompt_tokens'][0]:,} tokens cached")
        return seconds

    ours = run(seed=1)
    with mock.patch.object(
        endpoint, "_lanes", lambda work: (iter([(context, index)]) for context, indices in work for index in indices)
    ):
        spread = run(seed=2)
    print(f"{spread / ours:.2f}x")


if __name__ == "__main__":
    main()
