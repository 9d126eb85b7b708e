"""Testing a model that was trained here, at each distance or length."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from distgen_hf import DelayTask, LengthTask
from distgen_hf.model.modeling_distgen import DistGenLanguageModel
from distgen_hf.tasks.mixture import mixed_rows
from distgen_hf.tasks.task import IGNORED, Rows, Task
from distgen_hf.training.loop import flushing_denormals

from ..launch import Team
from ..metrics.scores import Tally, merge
from .schema import RunSettings

BATCH_TOKENS = {"cpu": 2**12, "cuda": 2**16}  # a CPU is fastest while a batch stays in its cache
BATCH_LOGITS = 2**26  # attention logits of one layer, which a bias holds in memory


def row_sources(settings: RunSettings) -> tuple[Callable[[range], Rows], Callable[[int, range], Rows]]:
    """Training rows by index, and test rows by distance and index: generated, or read from the run's dataset."""
    if stored := settings.open_dataset():
        return functools.partial(stored.train_rows, seed=settings.seed), stored.test_rows
    task, band, parts = settings.build_task(), settings.band, settings.mixture()
    train = functools.partial(mixed_rows, parts) if len(parts) > 1 else functools.partial(parts[0][0].train_rows, band)
    return (
        functools.partial(train, seed=settings.seed),
        functools.partial(task.test_rows, band=band, seed=settings.eval.seed),
    )


def score_model(
    model: DistGenLanguageModel, settings: RunSettings, team: Team, advance: Callable[[int, int], None]
) -> list[dict[str, Any]]:
    """A row of scores for each tested distance or length. `advance` hears how many batches of how many are done.

    Batches are the same for any number of processes, and each goes to just one of them.
    """
    task, test_rows, examples = settings.build_task(), row_sources(settings)[1], settings.eval.examples
    starts = {point: range(0, examples, _batch_size(model, task.row_length(point))) for point in settings.tested}
    batches = enumerate((point, start) for point in starts for start in starts[point])
    total = sum(map(len, starts.values()))

    tallies: dict[int, Tally] = defaultdict(Tally)
    with torch.inference_mode(), flushing_denormals():
        for number, (point, start) in itertools.islice(batches, team.rank, None, team.size):
            rows = test_rows(point, range(start, min(start + starts[point].step, examples)))
            tallies[point].add(*_answer(model, rows, task.axis))
            advance(number + 1, total)
    band, merged = set(settings.band), merge(team.gather(tallies, patient=False))
    return [
        {task.axis: point, "in_band": point in band, **tally.scores(), **_facts_at(task, point)}
        for point, tally in merged.items()
    ]


def task_facts(task: Task) -> dict[str, Any]:
    """What a run's summary says of its task."""
    if isinstance(task, LengthTask):
        return {"level": task.level}
    return {"source_blind": task.blind_exact_match()} if isinstance(task, DelayTask) else {}


def _facts_at(task: Task, point: int) -> dict[str, Any]:
    if not isinstance(task, LengthTask):
        return {}
    return {"context_length": task.row_length(point), **task.blind_scores(point)}


def _batch_size(model: DistGenLanguageModel, row_length: int) -> int:
    by_memory = BATCH_LOGITS // (model.config.num_attention_heads * row_length**2)
    return max(min(BATCH_TOKENS.get(model.device.type, 2**12) // row_length, by_memory), 1)


def _answer(model: DistGenLanguageModel, rows: Rows, axis: str) -> tuple[Tensor, Tensor, Tensor]:
    """The model's guesses, the right tokens and their log-probabilities, each (rows, answer tokens).

    One teacher-forced pass gives the exact match: every answer token is the likeliest one exactly if greedy decoding
    gives the answer. Length tasks are scored by token accuracy, so there a causal model's wrong answers are decoded.
    """
    inputs, keep, targets = (torch.from_numpy(x).to(model.device) for x in (rows.input_ids, *rows.targets()))
    positions = whole_row_positions(model, inputs.shape[1]) if axis == "length" else None
    logprobs = model(inputs, logits_to_keep=keep, positions=positions, use_cache=False).logits.float().log_softmax(-1)
    if logprobs.isnan().any():
        raise FloatingPointError(f"the model's logits are NaN at {axis} {rows.distances[0, 0]}.")
    guesses = logprobs.argmax(dim=-1)
    wrong = ((guesses != targets) & (targets != IGNORED)).any(dim=1)
    if positions is not None and rows.causal and guesses.shape[1] > 1 and wrong.any():
        guesses[wrong] = _decode(model, inputs[wrong, : int(keep[0, 0]) + 1], positions, guesses.shape[1])
    return guesses.cpu(), targets.cpu(), logprobs.gather(-1, targets.clamp(min=0)[..., None])[..., 0].cpu()


def whole_row_positions(model: DistGenLanguageModel, length: int) -> Tensor:
    """(1, length). Rows of a length task are each their own context, as they were in training."""
    drawn = model.config.numbering().fixed(length, whole=True)
    return (torch.arange(length)[None] if drawn is None else drawn).to(model.device)


def _decode(model: DistGenLanguageModel, tokens: Tensor, positions: Tensor, count: int) -> Tensor:
    """The next `count` tokens, greedily. `generate` has no way to take positions."""
    written, cache, seen = [], None, 0
    for _ in range(count):
        ours = positions[:, seen : seen + tokens.shape[1]]
        output = model(tokens, cache=cache, positions=ours, use_cache=True, logits_to_keep=1)
        seen, cache, tokens = seen + tokens.shape[1], output.cache, output.logits.argmax(dim=-1)
        written.append(tokens)
    return torch.cat(written, dim=1)
