"""Parting a user's records into those to train on and those to test on, by whole contexts."""

import hashlib
import json
from collections.abc import Sequence

from ..corpus.record import Record
from ..errors import UsageError

HELD_OUT_PART = 4  # one context in so many
FEWEST_CONTEXTS = 2 * HELD_OUT_PART


def hold_out(records: Sequence[Record], name: str) -> list[Record]:
    """By a hash of the context, so that neither a seed nor the file's order changes which."""
    contexts = sorted({record.context for record in records}, key=lambda text: hashlib.sha256(text.encode()).digest())
    if len(contexts) < FEWEST_CONTEXTS:
        problem = f"{name} has {len(contexts)} different contexts with a source in them"
        raise UsageError(
            f"{problem}, and holding some out needs {FEWEST_CONTEXTS}. `distgen audit` shows how it is read."
        )
    chosen = set(contexts[: len(contexts) // HELD_OUT_PART])
    return [record for record in records if record.context in chosen]


def unrelated_to(tested: Sequence[Record], records: Sequence[Record]) -> list[Record]:
    """Those of `records` that neither hold a tested context nor have a tested question with its answer."""
    contexts = {record.context.strip() for record in tested}
    questions = {(record.question, record.answer) for record in tested}
    safe = {text for text in {record.context for record in records} if not any(held in text for held in contexts)}
    return [
        record for record in records if record.context in safe and (record.question, record.answer) not in questions
    ]


def as_lines(records: Sequence[Record]) -> bytes:
    """JSONL that is read back with the same sources."""
    lines = []
    for record in records:
        assert record.source
        cells = {"context": record.context, "question": record.question, "answers": record.answers}
        cells |= {"evidence": record.context[slice(*record.source)]}
        lines.append(json.dumps(cells | {"evidence_start": record.source[0]}) + "\n")
    return "".join(lines).encode()
