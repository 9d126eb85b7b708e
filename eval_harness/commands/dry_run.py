"""`--dry-run`: what a command would cost, worked out without sending or writing anything."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..errors import UsageError
from ..probing.plan import plan_curves, read_sample
from ..probing.variants import Variant, make_arms
from ..progress import progress_bars
from ..runtime.hardware import gigabytes, hardware
from ..runtime.ranks import Ranks, describe_device
from ..storage.atomic import StrPath
from ..storage.manifests import ProbeManifest
from ..studies.cost import estimate
from ..studies.division import divide, precision_of
from ..studies.plan import load_study
from ..studies.settings import Overrides
from .run import check_launch, parse_shard, share_hardware
from .tune import plan_tuning


@dataclass(frozen=True)
class Estimate:
    """What a dry run prints: a table, if it has one, and then its sentences."""

    sentences: list[str]
    table: list[dict[str, str]] = field(default_factory=list)


def estimate_probe(models: list[str], variants: Sequence[Variant], price: str | None, *, progress: bool) -> Estimate:
    """Count the rows and tokens of a probe in a new folder. `price` is written as `--price` takes it."""
    prices = None if price is None else _read_price(price)
    settings, arms = variants[0].row_options, make_arms(models, variants, Ranks(), ProbeManifest(), offline=True)
    with progress_bars(progress) as bars:
        curves = plan_curves(arms, [settings.examples], read_sample(settings, bars))
    backends = {id(arm.backend.weights): arm.backend for arm in arms}.values()
    rows = [
        (each.backend, context, branch) for each in curves for context in each.contexts for branch in context.branches
    ]
    prompt_tokens = sum(branch.answer_start for *_, branch in rows)
    new_tokens = sum(backend.new_tokens(branch) for backend, _, branch in rows)
    distances = sorted({branch.distance for *_, branch in rows if branch.distance is not None})

    backend, context, branch = next(row for row in rows if row[2].distance is not None)
    prompt = backend.prompt(context, branch)
    what = f"requests on the {backend.name} route" if new_tokens else "rows"
    counted = next((f", as {each.stand_in} counts them" for each in backends if each.stand_in), "")
    sentences = [
        f"One prompt:\n{prompt if isinstance(prompt, str) else backend.tokens.text(prompt)}\n",
        f"{len(rows):,} {what}, with {prompt_tokens:,} prompt tokens{counted}.",
        f"The distances are {', '.join(map(str, distances))}.",
    ]
    if new_tokens:
        sentences.append(f"The requests generate at most {new_tokens:,} tokens, and more if the model thinks.")
    if prices:
        cost = (prompt_tokens * prices[0] + new_tokens * prices[1]) / 1e6
        amount = f"{cost:,.2f}" if cost >= 1 else f"{cost:.4f}"
        sentences.append(f"At your price that costs {amount}, before any thinking or discount for cached tokens.")
    memory = filter(None, (each.describe_memory() for each in backends))
    return Estimate([*sentences, *memory, "Nothing was sent or written."])


def estimate_tuning(model: str, overrides: list[str] | None, **options: Any) -> Estimate:
    """Work out the memory that each step of `tune` needs. The arguments are those of `plan_tuning`."""
    _, (task, *_) = plan_tuning(model, overrides, **options)
    settings, here = task.settings, hardware()
    probing, division = task.placement(), divide(settings, here)
    sentences = [
        f"The weights are in {settings.model['dtype']}, and {here}.",
        f"Probing rows of {settings.task['context_length']:,} tokens needs about {gigabytes(probing.needed)} "
        f"{probing.where}.",
        f"Training on rows of {task.longest_row():,} tokens needs about {gigabytes(division.needed)}, "
        f"in {precision_of(settings, here)} and in {division}.",
    ]
    return Estimate([*sentences, "Nothing was loaded or written."])


def estimate_study(
    study: StrPath, overrides: Overrides | None, *, jobs: int | None, shard: str | None, progress: bool
) -> Estimate:
    """Time a few steps of each kind of run. The arguments are those of `run_study`."""
    index, count = parse_shard(shard)
    checked, ranks = load_study(study, overrides), Ranks(sharded=shard is not None)
    check_launch(checked, ranks, jobs)
    if ranks.size > 1:
        raise UsageError("--dry-run times one process. Start it without a launcher.")
    runs, all_threads = checked.runs[index::count], torch.get_num_threads()
    jobs, threads, gpus = share_hardware(ranks, jobs, len(runs))
    torch.set_num_threads(threads)
    try:
        with progress_bars(progress) as bars:
            costs = estimate(runs, lambda done, total: bars.show(checked.name, "timing", done, total))
    finally:
        torch.set_num_threads(all_threads)

    table = [
        {"variant": cost.label, "runs": str(cost.runs), "trainings": str(cost.trainings)}
        | {"ms a step": f"{1000 * cost.step:,.0f}" + ("*" if cost.scaled else ""), "time": duration(cost.seconds)}
        for cost in costs
    ]
    at_once = min(jobs, gpus or all_threads)
    time = duration(sum(cost.seconds for cost in costs) / at_once)
    where = f"on {describe_device(ranks.device)}, {at_once} at a time"
    footnotes = ["* timed on fewer rows, and scaled up"] if any(cost.scaled for cost in costs) else []
    total = f"{checked.name}: {len(runs)} runs take about {time} {where}, uncompiled. Nothing was written."
    return Estimate([*footnotes, total], table)


def duration(seconds: float) -> str:
    for unit, size in {"days": 86_400, "hours": 3600, "minutes": 60}.items():
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} seconds"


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
