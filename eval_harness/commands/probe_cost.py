"""What a probe would send, worked out without sending anything or loading any weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UsageError
from ..probes.plan import plan_curves, read_sample
from ..probes.variants import Variant, make_arms
from ..progress import progress_bars
from ..runtime.ranks import Ranks
from ..storage.manifests import ProbeManifest


@dataclass(frozen=True)
class ProbeCost:
    backend: str
    distances: list[int]
    rows: int  # at a server, each is one request
    prompt_tokens: int
    new_tokens: int  # at most, thinking aside
    stand_in: str | None
    sample: str  # one prompt
    price: float | None
    memory: list[str]  # a sentence for each local model


def estimate_probe(models: list[str], variants: Sequence[Variant], price: str | None, *, progress: bool) -> ProbeCost:
    """For a new folder. `price` is that of a million prompt tokens, and perhaps of a million generated ones."""
    prices = None if price is None else _read_price(price)
    settings, arms = variants[0].rows, make_arms(models, variants, Ranks(), ProbeManifest(), offline=True)
    with progress_bars(progress) as bars:
        curves = plan_curves(arms, [settings.examples], read_sample(settings, bars))
    backends = {id(arm.backend.weights): arm.backend for arm in arms}.values()
    rows = [
        (curve.backend, context, branch)
        for curve in curves
        for context in curve.contexts
        for branch in context.branches
    ]
    prompt_tokens = sum(branch.answer_start for *_, branch in rows)
    new_tokens = sum(backend.new_tokens(branch) for backend, _, branch in rows)
    backend, context, branch = next(row for row in rows if row[2].distance is not None)
    sample = backend.prompt(context, branch)
    return ProbeCost(
        backend.name,
        sorted({branch.distance for *_, branch in rows if branch.distance is not None}),
        len(rows),
        prompt_tokens,
        new_tokens,
        next((each.stand_in for each in backends if each.stand_in), None),
        sample if isinstance(sample, str) else backend.tokens.text(sample),
        None if prices is None else (prompt_tokens * prices[0] + new_tokens * prices[1]) / 1e6,
        list(filter(None, (each.describe_memory() for each in backends))),
    )


def _read_price(written: str) -> tuple[float, float]:
    try:
        prices = [float(part.strip().lstrip("$")) for part in written.split("/")]
    except ValueError:
        prices = []
    if len(prices) not in (1, 2) or not all(0 <= each < math.inf for each in prices):
        raise UsageError(
            f"--price {written}: give that of a million tokens, as in 2.50, or 2.50/10 for prompts/replies."
        )
    return prices[0], prices[-1]
