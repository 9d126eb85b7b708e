"""Probe a model under several serving set-ups, with look-alikes and as a plain needle test, and collect the answers.

The same command continues. It needs `llama-server` and `llama-quantize` on the PATH.
"""

import argparse
import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from eval_harness import load_results, probe

HERE = Path(__file__).parent
sys.path.append(str(HERE.parents[1] / "tests"))
from real_servers import llama_server, write_gguf  # noqa: E402

ROWS = {"context_length": 256, "distances": [48, 160], "examples": 32}
DECOYS = {"look-alikes": 7, "needle": 0}
IN_PROCESS = {
    "cache int4": {"cache": "int4"},
    "cache int2": {"cache": "int2"},
    "window 128": {"cache": "window:128"},
    "YaRN 4": {"rope": "yarn:4"},
    "query twice": {"repeat": "query"},
    "prompt twice": {"repeat": "prompt"},
}
# Each of llama.cpp's set-ups has a type for its weights, and one for its cache.
SERVED = {
    "base": ("f16", "f16"),
    "cache q8_0": ("f16", "q8_0"),
    "cache q4_0": ("f16", "q4_0"),
    "weights q8_0": ("q8_0", "f16"),
    "weights q4_0": ("q4_0", "f16"),
}


def weights_file(model: str, kind: str, folder: Path) -> Path:
    path, partial = folder / f"{kind}.gguf", folder / "partial.gguf"
    if not path.exists():
        if kind == "f16":
            write_gguf(model, partial)
        else:
            command = ["llama-quantize", weights_file(model, "f16", folder), partial, kind]
            subprocess.run(command, check=True, capture_output=True)
        partial.rename(path)
    return path


@contextlib.contextmanager
def served(model: str, folder: Path, first_port: int) -> Iterator[dict[str, Any]]:
    """Start a server for each set-up, and give the keywords that probe them."""
    with contextlib.ExitStack() as servers:
        variants = {}
        for port, (name, (weights, cache)) in enumerate(SERVED.items(), first_port):
            flags = ["-c", "1024", "-np", "1", "-fa", "on", "-ctk", cache, "-ctv", cache]
            server = llama_server(weights_file(model, weights, folder), *flags, port=port)
            variants[name] = {"endpoint": servers.enter_context(server)}
        yield variants.pop("base") | {"variants": variants, "concurrency": 1}


def is_done(folder: Path) -> bool:
    """A server's finished probe would be asked afresh if it were repeated."""
    return (folder / "report.html").exists() and not load_results(folder).failed


def collect(out: Path) -> pd.DataFrame:
    """Keep what the page's tables need of every finished probe's items."""
    tables = []
    for folder in sorted(filter(is_done, out.glob("*/*/*/"))):
        items = load_results(folder).items.query("not control")
        model, engine, test = folder.parts[-3:]
        kept = items.reindex(columns=["variant", "distance", "example", "block", "exact_match"])
        tables.append(kept.assign(model=model, engine=engine, test=test).astype({"exact_match": int}))
    return pd.concat(tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("engine", choices=["transformers", "llama.cpp"])
    parser.add_argument("--port", type=int, default=8600, help="the first of five")
    parser.add_argument("--out", type=Path, default="results/serving")
    options = parser.parse_args()
    folder = options.out / Path(options.model).name
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        settings: dict[str, Any] = {"variants": IN_PROCESS}
        if options.engine == "llama.cpp":
            settings = stack.enter_context(served(options.model, folder, options.port))
        for test, decoys in DECOYS.items():
            if not is_done(out := folder / options.engine / test):
                probe(options.model, decoys=decoys, out=out, **ROWS, **settings)
    collect(options.out).to_csv(options.out / "items.csv", index=False)


if __name__ == "__main__":
    main()
