"""The probe that tests a model at the distances that an audit found in a log."""

import contextlib
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from distgen_hf.tasks.distances import MAX_CONTEXT_LENGTH

from ..backends.backend import Backend
from ..backends.local.configs import limit_and_window, load_config
from ..errors import UsageError
from ..text.tokens import Tokens
from .plan import DEFAULT_CONTEXT
from .rows.layouts.choice import layout_of_probe
from .rows.layouts.layout import RowBuilder
from .rows.options import ProbeOptions
from .rows.wording import find_probes

ADVISED = ["tool_result", "instruction"]
PERCENTILES = (10, 50, 75, 90, 99)  # of a log's distances, which are probed


class Advice(NamedTuple):
    command: str
    context_length: int
    nearest: int  # of the distances that the probes can have at that length
    largest: int


def advise_probe(wanted: Sequence[int], tokens: Tokens, model: str, context_length: int | None) -> Advice:
    """Move each distance into the probes' range. By default the context is the first power of two that holds all."""
    limit = _longest_context(tokens.tokenizer, model)
    length = context_length or min(max(DEFAULT_CONTEXT, 1 << max(wanted).bit_length()), limit)
    layouts = _layouts(tokens, length)
    while not context_length and length < limit and max(wanted) > min(layout.largest for layout in layouts):
        length = min(2 * length, limit)
        layouts = _layouts(tokens, length)
    nearest, largest = max(layout.nearest for layout in layouts), min(layout.largest for layout in layouts)
    if largest < nearest:
        raise UsageError(f"a context length of {length} is too short for a conversation. Raise --context-length.")
    distances = sorted({min(max(distance, nearest), largest) for distance in wanted})
    distances = distances if len(distances) > 1 else sorted({nearest, *distances, largest})  # One point is no curve.

    words = ["distgen", "probe", model or "MODEL", "--probe", ",".join(ADVISED), "--context-length", str(length)]
    words += ["--distances", ",".join(map(str, distances))]
    return Advice(shlex.join(words), length, nearest, largest)


def _layouts(tokens: Tokens, length: int) -> list[RowBuilder]:
    return [layout_of_probe(kind(tokens), ProbeOptions(), length) for kind in find_probes(ADVISED)]


def _longest_context(tokenizer: Any, model: str) -> int:
    """A model's config knows its limit better than its tokenizer does, but a tokenizer may come alone."""
    limit = None
    with contextlib.suppress(UsageError):
        limit, _ = limit_and_window(load_config(model, Backend.Options()) if model else None)
    return min(limit or tokenizer.model_max_length, MAX_CONTEXT_LENGTH)
