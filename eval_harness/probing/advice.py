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
from .rows.layouts.layout import LAYOUTS, RowBuilder
from .rows.options import ProbeOptions
from .rows.probe import PROBES

PERCENTILES = (10, 50, 75, 90, 99)  # of a log's distances, which are probed


class Advice(NamedTuple):
    command: str
    context_length: int
    reaches: int  # the largest distance that the probe could have at that length


def advise_probe(wanted: Sequence[int], tokens: Tokens, model: str, context_length: int | None) -> Advice:
    """Move each distance into the probe's range. By default the context is the first power of two that holds all."""
    limit = _longest_context(tokens.tokenizer, model)
    length = context_length or min(max(DEFAULT_CONTEXT, 1 << max(wanted).bit_length()), limit)
    while not context_length and length < limit and max(wanted) >= _offered(tokens, length).stop:
        length = min(2 * length, limit)
    if not (offered := _offered(tokens, length)):
        raise UsageError(f"a context length of {length} is too short for a probe. Raise --context-length.")
    distances = sorted({min(max(distance, offered[0]), offered[-1]) for distance in wanted})
    words = ["distgen", "probe", model or "MODEL", "--context-length", str(length)]
    return Advice(shlex.join([*words, "--distances", ",".join(map(str, distances))]), length, offered[-1])


def _offered(tokens: Tokens, length: int) -> range:
    options = ProbeOptions()
    layout: RowBuilder = LAYOUTS[options.layout](PROBES[options.probe[0]](tokens), options, length)
    return layout.grid_span


def _longest_context(tokenizer: Any, model: str) -> int:
    """A model's config knows its limit better than its tokenizer does, but a tokenizer may come alone."""
    limit = None
    with contextlib.suppress(UsageError):
        limit, _ = limit_and_window(load_config(model, Backend.Options()) if model else None)
    return min(limit or tokenizer.model_max_length, MAX_CONTEXT_LENGTH)
