"""A user's records as a training set in which the source lies at every distance."""

import itertools
import json
import os
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distgen_hf.tasks.distances import MAX_CONTEXT_LENGTH

from ..corpus.columns import Columns
from ..corpus.sample import sample_of
from ..corpus.sources import Data
from ..errors import UsageError
from ..finetuning.prompts import FORMATS, as_example
from ..finetuning.spreading import Spreader
from ..progress import Bars, progress_bars
from ..runtime.loading import load_tokenizer, tokenizer_names
from ..storage.atomic import StrPath
from ..storage.folder import OutputFolder, package_versions
from ..storage.growing import GrowingFile, growing_file
from ..storage.records import differences
from ..text.counting import TokenCounter
from ..text.tokens import Tokens

EXAMPLES = "train.jsonl"
MAX_COPIES = 1000
ROWS_VERSION = 2  # in 1, an example could lack what its answer needs, so such a folder is written again


@dataclass(frozen=True)
class Spread:
    path: Path  # of the examples
    examples: int
    left_out: dict[str, int]  # how many examples were not written, by the reason
    command: str  # that audits them


def spread(
    data: StrPath,
    *,
    tokenizer: Any,
    context_length: int,
    out: StrPath,
    format: str = "prompt",
    copies: int = 1,
    seed: int = 0,
    progress: bool = True,
    split: str | None = None,
    subset: str | None = None,
    context_column: str | None = None,
    question_column: str | None = None,
    answer_column: str | None = None,
    evidence_column: str | None = None,
    question_first: bool = False,
    trust_remote_code: bool = False,
) -> Spread:
    """Write each record with its source moved to another distance, among the sentences of other records.

    Args:
        data: As in `audit`. It is read twice, and never held whole.
        tokenizer: A Hub id, a folder or a tokenizer.
        context_length: The most tokens in an example, with its answer and any chat template.
        out: The folder, which gets `train.jsonl`. The same call continues there.
        format: `prompt` for a prompt and a completion, or `messages` for a chat.
        copies: Of each record, each at another distance.
        seed: Of the filler.
        progress: Whether to show progress on standard error.

    The other arguments say how `data` is read, as in `audit`.
    """
    if not 0 < context_length <= MAX_CONTEXT_LENGTH:
        raise UsageError(f"--context-length {context_length}: must be from 1 to {MAX_CONTEXT_LENGTH:,}.")
    if format not in FORMATS:
        raise UsageError(f"--format {format}: choose from {', '.join(FORMATS)}.")
    if not 0 < copies <= MAX_COPIES or seed < 0:
        raise UsageError(f"--copies must be from 1 to {MAX_COPIES:,} and --seed at least 0, not {copies} and {seed}.")
    columns = Columns(context=context_column, question=question_column, answer=answer_column, evidence=evidence_column)
    records = Data(os.fspath(data), replace(columns, question_first=question_first), split, subset)
    origin, name = tokenizer_names(tokenizer)
    loaded = load_tokenizer(tokenizer, trust_remote_code=trust_remote_code)
    tokens, counter = (
        Tokens(loaded, chat=format == "messages" and bool(loaded.chat_template), name=name),
        TokenCounter(loaded, name),
    )
    settings = {"context_length": context_length, "format": format, "copies": copies, "seed": seed}
    settings |= {"columns": vars(records.columns), "vocabulary_sha256": counter.fingerprint()}
    settings["content_sha256"] = records.identity()["content_sha256"]

    folder = OutputFolder(Path(out).expanduser(), "spread")
    with progress_bars(progress) as bars, folder.locked(bars.say):
        if gaps := differences(folder.manifest.get("settings", settings), settings):
            raise UsageError(f"{folder.path} holds other examples ({gaps[0]}). Choose another --out, or delete it.")
        held = folder.manifest if folder.manifest.get("rows_version") == ROWS_VERSION else {}
        if not (held.get("finished") and folder.is_intact(EXAMPLES)):
            manifest = {"name": records.name, "tokenizer": name, "settings": settings, "rows_version": ROWS_VERSION}
            with folder.attempt(manifest | {"saved": held.get("saved")}), growing_file(folder, EXAMPLES) as file:
                spreader = Spreader(tokens, sample_of(records, seed, bars).records, context_length, seed)
                counts = _write_examples(file, records, spreader, counter, settings, bars)
            folder.finish({"examples": counts.pop("written"), "left_out": counts, "versions": package_versions()})
    path = folder.path / EXAMPLES
    command = ["distgen", "audit", str(path), "--tokenizer", origin or "NAME", "--context-length", str(context_length)]
    return Spread(path, folder.manifest["examples"], folder.manifest["left_out"], shlex.join(command))


def _write_examples(
    file: GrowingFile, data: Data, spreader: Spreader, counter: TokenCounter, settings: dict[str, Any], bars: Bars
) -> Counter[str]:
    """After those that the file has. Returns how many are written, and why the others are not."""
    counts = Counter[str](file.state)
    copies = (record for record in data.records() for _ in range(settings["copies"]))
    for record in itertools.islice(copies, counts.total(), None):
        bars.show(data.name, "spreading", int(100 * data.share), 100, f"{counts['written']:,} examples")
        if record.source is None or record.has_parts:
            counts["have no single source"] += 1
        elif (moved := spreader.spread(record, counts["written"])) is None:
            counts["do not fit with all that their answer needs, or have no harmless filler"] += 1
        else:
            assert moved.source
            (distance,) = counter.distances([moved.context], [moved.source[1]])
            counts["written"] += 1
            example = as_example(moved, settings["format"]) | {"record": record.number, "distance": distance}
            file.append(json.dumps(example, ensure_ascii=False).encode() + b"\n", counts)
    if not counts["written"]:
        reasons = ", ".join(f"{count:,} {why}" for why, count in counts.items())
        raise UsageError(f"no record of {data.source} can be spread: {reasons}. `distgen audit` shows how it is read.")
    return counts
