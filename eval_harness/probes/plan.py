"""Every row of a probe, built and checked before any weights load."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distgen_hf.tasks.distances import format_distances, parse_distances

from ..backends.backend import Backend
from ..errors import UsageError
from ..metrics.ladder import Condition
from ..progress import Bars
from ..records.sample import Sample, sample_of
from ..storage.manifests import ProbeCurve
from ..text.rows import Context
from ..text.tokens import Tokens
from .layouts.layout import LAYOUTS, RowBuilder
from .options import ProbeOptions
from .selection import fitting_records
from .wording import find_probes

DEFAULT_CONTEXT = 1024
MAX_TOKENS = 10**8  # in all contexts together, which are held in memory
MAX_ROWS = 10**6
FEWEST_ALONE_AND_FAR = 32  # examples, and otherwise half of them


@dataclass(frozen=True)
class Curve:
    """One model, probe and context length."""

    backend: Backend
    contexts: list[Context]
    settings: ProbeCurve
    about_examples: dict[int, dict[str, Any]]  # by an example's number, what its items say of it
    examples: list[int]  # their numbers, in the order in which more are added

    @property
    def record(self) -> ProbeCurve:
        """Its settings under the model's present label, which a folder may have changed."""
        return self.settings.model_copy(update={"model": self.backend.label})

    @property
    def farthest_context(self) -> Context:
        """The one with the farthest source and then the longest prompt, in which a limit or a loss shows first."""

        def reach(context: Context) -> tuple[int, int]:
            return max((branch.distance or 0, branch.answer_start) for branch in context.branches)

        return max(self.contexts, key=reach)

    @property
    def labels(self) -> dict[str, Any]:
        return self.settings.labels | {"model": self.backend.label}

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(self.labels.values())

    @property
    def name(self) -> str:
        return " ".join(map(str, self.key))


def read_sample(options: ProbeOptions, bars: Bars) -> Sample | None:
    """Read the user's records, if the probe is of any."""
    return sample_of(options.open(options.data), options.seed, bars) if options.of_records else None


def plan_curves(
    backends: Sequence[Backend],
    options: ProbeOptions,
    rounds: list[int],
    sample: Sample | None,
    conditions: Sequence[Condition] = (),
) -> list[Curve]:
    """`rounds` take the place of `options.examples`. With `conditions`, there is a curve for each of them."""
    options = options.model_copy(update={"examples": sum(rounds)})
    lengths = options.context_length or [min([DEFAULT_CONTEXT, *(each.limit for each in backends if each.limit)])]
    for backend in backends:
        if backend.limit and lengths[-1] > backend.limit:
            problem = f"{backend.label} reads at most {backend.limit} tokens"
            raise UsageError(f"--context-length {lengths[-1]}: {problem}. Use {backend.limit} or less.")

    curves: list[tuple[Backend, RowBuilder, list[int], Condition | None]] = []
    tokens, rows = 0, 0
    for length, layouts in _layouts(
        [backend.tokens for backend in backends], options, lengths, sample, bool(conditions)
    ):
        distances = _distances(layouts, options, must_fit=length == lengths[-1] or bool(conditions))
        if conditions:
            distances = _near_and_far(layouts, distances, are_given=options.distances is not None)
        for backend, layout in zip(backends, layouts, strict=True) if distances else ():
            rows += options.examples * (len(distances) + 1) * (len(conditions) or 1)
            tokens += 0 if rows > MAX_ROWS else layout.count_contexts(distances) * length
            tokens += options.examples * length if conditions else 0  # a source that is alone shares no context
            if tokens > MAX_TOKENS or rows > MAX_ROWS:
                limits = f"{MAX_ROWS:,} rows or {MAX_TOKENS:,} tokens of context"
                raise UsageError(f"this probe is past the limit of {limits}. Use fewer examples or distances.")
            curves += [(backend, layout, distances, condition) for condition in (*conditions,) or (None,)]
    return sorted((_build(*curve, rounds) for curve in curves), key=lambda curve: backends.index(curve.backend))


def _layouts(
    readers: list[Tokens], options: ProbeOptions, lengths: list[int], sample: Sample | None, look_alikes: bool
) -> Iterator[tuple[int, Sequence[RowBuilder]]]:
    """For each probe and context length, a layout for each model."""
    layout = LAYOUTS[options.layout]
    if sample is None:
        for kind, length in itertools.product(find_probes(options.probe), lengths):
            yield length, [layout(kind(tokens), options, length) for tokens in readers]
        return
    selection = replace(fitting_records(sample, readers, options, lengths[0]), wants_look_alikes=look_alikes)
    for length in lengths:
        yield length, [layout.of_records(selection, tokens, options, length) for tokens in readers]


def default_distances(layouts: Sequence[RowBuilder]) -> list[int]:
    """A grid that fits all the layouts: doubling at first, then in about 8 even steps."""
    spacing = 8 * math.ceil(max(layout.spacing for layout in layouts) / 8)
    nearest = max(layout.grid_span.start for layout in layouts)
    largest = min(layout.grid_span.stop for layout in layouts) - 1
    step = max(2 ** round(math.log2(layouts[0].context_length / 8)), spacing)
    ends = [16 * math.ceil(nearest / 16), largest // 8 * 8]
    wanted = [*(2**power for power in range(4, step.bit_length())), *range(step, largest + 1, step), *ends]
    grid: list[int] = []
    for distance in sorted(wanted):
        if max((grid[-1] if grid else 0) + spacing, nearest) <= distance <= largest:
            grid.append(distance)
    if len(grid) > 1:
        return grid
    if 0 < nearest < largest:
        return [nearest, largest]
    tight = min(layout.largest for layout in layouts)
    return sorted({0, tight // 2, tight})


def _distances(layouts: Sequence[RowBuilder], options: ProbeOptions, *, must_fit: bool) -> list[int]:
    """The same for every model. A shorter context of several takes the distances that fit it."""
    tightest = min(layouts, key=lambda layout: layout.largest)
    length, largest = tightest.context_length, tightest.largest
    what = f"{tightest.probe_name} in the tokens of {tightest.tokens.name}"
    if largest < 0:
        fewer = ", or fewer --shots" if tightest.shots else ""
        raise UsageError(
            f"--context-length {length}: too short for {what}. It needs at least {length - largest}{fewer}."
        )
    if options.distances is None:
        return default_distances(layouts)
    asked = parse_distances(options.distances, range(largest + 1))
    fitting = [distance for distance in asked if distance <= largest]
    if must_fit and fitting != asked:
        raise UsageError(
            f"--distances: {asked[len(fitting)]} does not fit {what} at context length {length}. "
            f"Use distances in 0-{largest}, or a context length of at least {length + asked[-1] - largest}."
        )
    return fitting


def _near_and_far(layouts: Sequence[RowBuilder], distances: list[int], *, are_given: bool) -> list[int]:
    """Give the near distance and then the far ones, at all of which the source has all of its decoys."""
    grid = default_distances(layouts)
    if not are_given:
        distances = distances[-1:]
    distances = [grid[0], *distances] if len(distances) == 1 else distances
    nearest, farthest = max(each.unexposed.start for each in layouts), min(each.unexposed.stop for each in layouts) - 1
    where = f"{layouts[0].probe_name} at context length {layouts[0].context_length}"
    if nearest >= farthest or not distances:
        raise UsageError(f"{where} has no room for both a near and a far source among decoys. Raise --context-length.")
    if not nearest <= distances[0] < distances[1] <= distances[-1] <= farthest:
        raise UsageError(f"--distances: give a near one and a farther one from {nearest} to {farthest}, for {where}.")
    return distances


def _build(
    backend: Backend, layout: RowBuilder, distances: list[int], condition: Condition | None, rounds: list[int]
) -> Curve:
    options, digest, examples = layout.options, hashlib.sha256(), layout.example_numbers()
    of_condition: dict[str, Any] = {}
    if condition is None:
        arrangement = layout.arrange_rounds(distances, rounds)
    else:
        distances = distances[1:] if condition.is_far else distances[:1]
        if condition.is_far and condition.is_alone:  # each of these rows takes a whole prefill of its own
            examples = examples[: max(len(examples) // 2, FEWEST_ALONE_AND_FAR)]
        arrangement = layout.arrange_under(condition, distances).of_examples(examples)
        longest = max(context.row_length for context in arrangement.contexts)
        of_condition = {"condition": condition.name, "examples": len(examples), "row_tokens": longest}
    for context in arrangement.contexts:
        for ids in (context.ids, *([branch.cut, *branch.query, *branch.answer] for branch in context.branches)):
            digest.update(np.array(ids, "<i4").tobytes())
        for other in context.branches[0].other_answers:
            digest.update(np.array(other, "<i4").tobytes())
    backend.check_rows(arrangement.contexts)
    first = arrangement.contexts[0]
    row = first.row(first.branches[0])
    settings = {
        "model": backend.label,
        "probe": layout.probe_name,
        "context_length": layout.context_length,
        "distances": format_distances(distances),
        "prompt": backend.tokens.form,
        **layout.facts(distances),
        **of_condition,
        "layout": options.layout,
        "anchor": options.anchor,
        "isolated": options.isolated,
        "filler": layout.filler_name,
        "shots": layout.shots,
        "seed": options.seed,
        "decoys": arrangement.decoys,
        "look_alikes": arrangement.look_alikes,
        "moves_with_distance": arrangement.moves_with_distance(),
        "paired": arrangement.paired,
        "exposed": arrangement.exposed,
        "unknown_tokens": round(row[1:].count(backend.tokens.tokenizer.unk_token_id) / len(row), 3),
        "rows": sum(len(context.branches) for context in arrangement.contexts),
        "window": backend.window,
        "inputs_sha256": digest.hexdigest()[:16],
    }
    if taken := backend.identity.keys() & settings.keys():
        raise TypeError(f"the identity of the back end {backend.name} uses {taken}, which a curve's record has already")
    record = ProbeCurve.model_validate(settings | backend.identity)
    return Curve(backend, arrangement.contexts, record, layout.about_examples(), examples)
