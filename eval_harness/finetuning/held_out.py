"""Parting a user's records into those to train on and those to test on, by whole contexts."""

import functools
import hashlib
import json
from collections.abc import Sequence

from ..corpus.record import Record
from ..corpus.sentences import sentences
from ..errors import UsageError

HELD_OUT_PART = 4  # one context in so many
FEWEST_CONTEXTS = 2 * HELD_OUT_PART
TELLING_CHARACTERS = 40  # a shorter sentence may well recur by chance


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
    """Those of `records` whose context does not overlap a tested one, and whose question and answer are not tested.

    Contexts overlap if one holds the other, or if they share a long sentence that a tested source lies in.
    """
    contexts = {record.context.strip() for record in tested}
    telling = {text for record in tested for text in _source_sentences(record) if len(text) >= TELLING_CHARACTERS}

    @functools.cache
    def overlaps(context: str) -> bool:
        shares = any(context[start:end].strip() in telling for start, end in sentences(context))
        return shares or any(held in context or context in held for held in contexts)

    asked = {(record.question, record.answer) for record in tested}
    return [
        each for each in records if (each.question, each.answer) not in asked and not overlaps(each.context.strip())
    ]


def _source_sentences(record: Record) -> list[str]:
    assert record.source
    (low, high), context = record.source, record.context
    return [context[start:end].strip() for start, end in sentences(context) if start < high and end > low]


def as_lines(records: Sequence[Record]) -> bytes:
    """JSONL that is read back with the same sources."""
    lines = []
    for record in records:
        assert record.source
        cells = {"context": record.context, "question": record.question, "answers": record.answers}
        cells |= {"evidence": record.context[slice(*record.source)]}
        lines.append(json.dumps(cells | {"evidence_start": record.source[0]}) + "\n")
    return "".join(lines).encode()
