"""Every row of a probe, built and checked before any weights load."""

import functools
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from distgen_hf.tasks.distances import format_distances, parse_distances

from ..analysis.ladder import ADJACENT, ALONE, Condition, scores_the_floor
from ..backends.backend import Backend
from ..errors import UsageError, at_place
from ..progress import Bars
from ..records.sample import Sample, sample_of
from ..storage.manifests import ProbeCurve
from ..text.rows import Branch, Context
from .rows.layouts.choice import layout_of_probe, layout_of_records
from .rows.layouts.layout import Arrangement, RowBuilder
from .rows.options import ProbeOptions
from .rows.selection import fitting_records
from .rows.wording import find_probes
from .variants import Arm, Variant

DEFAULT_CONTEXT = 1024
MAX_TOKENS = 10**8  # in all contexts together, which are held in memory
MAX_ROWS = 10**6
LONG_CONTEXT = 8192  # tokens. A longer one has fewer near distances by default, and fewer controls
CONTROLS_IF_LONG = 16
Missing = list[tuple[int, list[int]]]  # each context's number, and the indices of its branches that have no score
# By its point and its example, whether a row was answered rightly, or None if it was asked and could not be scored.
Outcomes = Mapping[tuple[int | None, int], bool | None]


@dataclass(frozen=True)
class Curve:
    """One arm, probe and context length."""

    is_adaptive: ClassVar[bool] = False  # its rows depend on the answers so far, and come with `follow`

    arm: Arm
    contexts: list[Context]
    planned: ProbeCurve  # all that decides its scores
    about_examples: dict[int, dict[str, Any]]  # by an example's number, what its items say of it
    examples: list[int]  # their numbers, in the order in which more are added
    notice: str | None = None  # tells the user what was read for its filler, and what was left out
    arranged: Arrangement | None = None  # its rows with all controls, which a condition may leave unasked

    @property
    def backend(self) -> Backend:
        return self.arm.backend

    @property
    def stored(self) -> ProbeCurve:
        """Give it as the manifest has it: as planned, under the label that the folder gives its model."""
        return self.planned.model_copy(update={"model": self.arm.unchanged.label})

    @property
    def farthest_context(self) -> Context:
        """The one with the farthest source and then the longest prompt, in which a limit or a loss shows first."""

        def reach(context: Context) -> tuple[int, int]:
            return max((branch.distance or 0, branch.answer_start) for branch in context.branches)

        return max(self.contexts, key=reach)

    @property
    def labels(self) -> dict[str, Any]:
        return self.planned.labels | {"model": self.arm.unchanged.label}

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(self.labels.values())

    @property
    def all_rows(self) -> Missing:
        return [(context.number, list(range(len(context.branches)))) for context in self.contexts]

    def about(self, branch: Branch) -> dict[str, Any]:
        """Give the columns of a row's item that follow from the plan."""
        return self.about_examples.get(branch.example, {}) | branch.columns

    def wants(self, branch: Branch) -> bool:
        """Whether a row that has no score should be asked, or asked again."""
        return True

    @property
    def has_controls(self) -> bool:
        return scores_the_floor(self.planned.condition)

    @property
    def longest_row(self) -> int:
        return self.planned.row_tokens or self.planned.context_length

    def prepare(self) -> str:
        """Get the opened back end ready for these rows, and say how it will score them."""
        return self.backend.prepare(self.farthest_context)

    def follow(self, outcomes: Outcomes) -> None:
        """Bring `contexts` up to date with the answers so far."""

    def most_tokens(self, examples: int) -> int:
        """Give a bound on the prompt tokens of the same curve with so few examples."""
        rows = [branch for context in self.contexts for branch in context.branches]
        distances, controls = len({row.distance for row in rows} - {None}), sum(row.distance is None for row in rows)
        return (examples * distances + min(examples, controls)) * max(row.answer_start for row in rows)

    def prompt_tokens(self, missing: Missing) -> int:
        """Count the tokens of the prompts that are yet to be scored, if those are `missing` now."""
        return sum(self.contexts[number].branches[index].answer_start for number, own in missing for index in own)


def read_sample(options: ProbeOptions, bars: Bars) -> Sample | None:
    """Read the user's records, if the probe is of any."""
    return sample_of(options.open(options.data), options.seed, bars) if options.of_records else None


def say_notices(curves: Sequence[Curve], bars: Bars) -> None:
    for notice in dict.fromkeys(curve.notice for curve in curves):
        if notice:
            bars.say(notice)


def plan_curves(arms: Sequence[Arm], rounds: list[int], sample: Sample | None) -> list[Curve]:
    """Give each arm's curves in turn. `rounds` take the place of the number of examples."""
    options = arms[0].variant.row_options.model_copy(update={"examples": sum(rounds)})
    lengths = options.context_length or [default_length(arms)]
    is_explanation = arms[0].variant.condition is not None

    planned: list[tuple[Arm, RowBuilder, list[int]]] = []
    tokens, rows = 0, 0
    for length, layouts in plan_layouts(arms, options, lengths, sample):
        distances = _distances(layouts, options, must_fit=length == lengths[-1] or is_explanation)
        if is_explanation:
            distances = _near_and_far(layouts, distances, are_given=options.distances is not None)
        for arm, layout in zip(arms, layouts, strict=True) if distances else ():
            rows += options.examples * (len(distances) + 1)
            tokens += 0 if rows > MAX_ROWS else _count_contexts(arm.variant, layout, distances) * layout.context_length
            if tokens > MAX_TOKENS or rows > MAX_ROWS:
                most = f"{MAX_ROWS:,} rows or {MAX_TOKENS:,} tokens of context"
                raise UsageError(f"this probe is past the limit of {most}. Use fewer examples or distances.")
            planned.append((arm, layout, distances))
    return in_order_of_arms([build_curve(*each, rounds) for each in planned], arms)


def in_order_of_arms(curves: Sequence[Curve], arms: Sequence[Arm]) -> list[Curve]:
    lines = [(arm.unchanged, arm.variant.name) for arm in arms]
    return sorted(curves, key=lambda curve: lines.index((curve.arm.unchanged, curve.arm.variant.name)))


def default_length(arms: Sequence[Arm]) -> int:
    limits = [arm.backend.limit for arm in arms if arm.backend.limit and not arm.variant.row_options.context_length]
    return min([DEFAULT_CONTEXT, *limits])


def plan_layouts(
    arms: Sequence[Arm], options: ProbeOptions, lengths: list[int], sample: Sample | None
) -> Iterator[tuple[int, Sequence[RowBuilder]]]:
    """Yield a layout for each arm, for each probe and context length of `base`. Arms with the same rows share one."""
    readers = list(dict.fromkeys(arm.backend.tokens for arm in arms))
    selection = sample and fitting_records(sample, readers, options, lengths[0])
    if selection and arms[0].variant.condition:
        selection = replace(selection, wants_look_alikes=True)
    probes = [None] if selection else find_probes(options.probe)
    for kind, length in itertools.product(probes, lengths):
        made: list[RowBuilder] = []
        for arm in arms:
            own, tokens = arm.variant.row_options.model_copy(update={"examples": options.examples}), arm.backend.tokens
            own_length = length if own.context_length == options.context_length else (own.context_length or [length])[0]
            with at_place(arm.variant.place):
                _require_fit(arm.backend, own_length, f"--context-length {own_length}", "Use {} or less")
                if same := next((each for each in made if (each.tokens, each.options) == (tokens, own)), None):
                    made.append(same)
                elif selection:
                    made.append(layout_of_records(selection, tokens, own, own_length))
                else:
                    wording = kind if kind and own.probe == options.probe else find_probes(own.probe)[0]
                    made.append(layout_of_probe(wording(tokens), own, own_length))
        yield length, made


def _require_fit(backend: Backend, length: int, cause: str, remedy: str) -> None:
    if backend.limit and length > backend.limit:
        raise UsageError(
            f"{cause}: {backend.label} reads at most {backend.limit} tokens. {remedy.format(backend.limit)}."
        )


def _count_contexts(variant: Variant, layout: RowBuilder, distances: list[int]) -> int:
    """Count about as many as a curve will have, so that a probe that is too large is refused before it is built."""
    examples = layout.options.examples
    if variant.edits:  # which may give each row a context of its own, twice as long
        return 2 * examples * (len(distances) + 1)
    if variant.condition:
        return examples if variant.condition.is_alone else layout.count_contexts(distances[1:])
    return layout.count_contexts(distances)


def default_distances(layouts: Sequence[RowBuilder]) -> list[int]:
    """A grid that fits all the layouts: doubling at first, then in about 8 even steps."""
    spacing = 8 * math.ceil(max(layout.spacing for layout in layouts) / 8)
    nearest = max(layout.grid_span.start for layout in layouts)
    largest = min(layout.grid_span.stop for layout in layouts) - 1
    step = max(2 ** round(math.log2(layouts[0].context_length / 8)), spacing)
    ends = [16 * math.ceil(nearest / 16), largest // 8 * 8]
    doubling = [2**power for power in range(4, step.bit_length())]
    if layouts[0].context_length > LONG_CONTEXT:  # a near row costs as much as a far one
        doubling = doubling[-3:]
    wanted = [*doubling, *range(step, largest + 1, step), *ends]
    grid: list[int] = []
    for distance in sorted(wanted):
        if max((grid[-1] if grid else 0) + spacing, nearest) <= distance <= largest:
            grid.append(distance)
    if len(grid) > 1:
        return grid
    if 0 < nearest < largest:
        return [nearest, largest]
    least, tight = max(layout.nearest for layout in layouts), min(layout.largest for layout in layouts)
    return sorted({least, (least + tight) // 2, tight})


def _distances(layouts: Sequence[RowBuilder], options: ProbeOptions, *, must_fit: bool) -> list[int]:
    """The same for every model. A shorter context of several takes the distances that fit it."""
    tightest = min(layouts, key=lambda layout: layout.largest)
    length, largest, nearest = tightest.context_length, tightest.largest, max(layout.nearest for layout in layouts)
    what = f"{tightest.probe_name} in the tokens of {tightest.tokens.name}"
    if largest < nearest:
        fewer = ", or fewer --shots" if tightest.shots else ""
        raise UsageError(
            f"--context-length {length}: too short for {what}. It needs at least {length + nearest - largest}{fewer}."
        )
    if options.distances is None:
        return default_distances(layouts)
    asked = parse_distances(options.distances, range(nearest, largest + 1))
    if asked[0] < nearest:
        has_decoys = tightest.options.decoys != 0 and not tightest.options.isolated
        fewer = ", or --roles none" if options.of_records else ", or fewer --decoys" if has_decoys else ""
        raise UsageError(
            f"--distances: {asked[0]} is too near for {what}, since whole turns lie between a source and its "
            f"question. Use distances in {nearest}-{largest}{fewer}."
        )
    fitting = [distance for distance in asked if distance <= largest]
    if must_fit and fitting != asked:
        raise UsageError(
            f"--distances: {asked[len(fitting)]} does not fit {what} at context length {length}. "
            f"Use distances in {nearest}-{largest}, or a context length of at least {length + asked[-1] - largest}."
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


def _prompt_facts(contexts: Sequence[Context], backend: Backend) -> dict[str, Any]:
    """Name the form of the prompts, and whatever was rendered as plain text in any of the conversations."""
    templates = [context.conversation.template for context in contexts if context.conversation]
    if not templates:
        return {"prompt": backend.tokens.form}
    plain = sorted({name for template in templates for name in template.plain})
    return {"prompt": "conversation" if backend.tokens.begins_reply else "messages", "plain_rendering": plain}


def _arrange_under(condition: Condition, layout: RowBuilder, distances: list[int]) -> tuple[list[int], Arrangement]:
    """Give the condition's own distances and its rows. The first of the `distances` is near, and the others are far."""
    if condition == ADJACENT:  # Its rows are as long as those of `alone`, so that only the distance differs.
        layout = layout.at_length(_longest_row(layout.arrange_under(ALONE, distances[:1])))
        distances = [layout.nearest]
    own = distances[1:] if condition.is_far else distances[:1]
    return own, layout.arrange_under(condition, own)


def _longest_row(arrangement: Arrangement) -> int:
    return max(context.row_length for context in arrangement.contexts)


def build_curve(arm: Arm, layout: RowBuilder, distances: list[int], rounds: list[int]) -> Curve:
    """Build the arm's rows at these distances, and the manifest's record of them."""
    backend, variant, condition = arm.backend, arm.variant, arm.variant.condition
    options, digest, examples = layout.options, hashlib.sha256(), layout.example_numbers()
    of_condition: dict[str, Any] = {}
    if condition is None:
        arrangement = layout.arrange_rounds(distances, rounds)
    else:
        distances, arrangement = _arrange_under(condition, layout, distances)
        of_condition = {"condition": condition.name}
        if variant.edits:
            of_condition["unedited_tokens"] = _longest_row(arrangement)
    most_controls = options.controls or (CONTROLS_IF_LONG if layout.context_length > LONG_CONTEXT else len(examples))
    if most_controls < len(examples):
        arrangement = arrangement.with_controls_of(examples[:most_controls])
    moves_with_distance = arrangement.moves_with_distance()
    for edit in variant.edits:
        with at_place(variant.place):
            edit.require_kind_of_rows(is_conversation=arrangement.contexts[0].conversation is not None)
            arrangement = arrangement.edited(functools.partial(edit.edit, tokens=backend.tokens))
    if condition or variant.edits:
        of_condition["row_tokens"] = longest = _longest_row(arrangement)
        with at_place(variant.place):
            _require_fit(backend, longest, f"its rows have {longest} tokens", "Lower --context-length")
    for context in arrangement.contexts:
        for ids in (context.ids, *([branch.cut, *branch.query, *branch.answer] for branch in context.branches)):
            digest.update(np.array(ids, "<i4").tobytes())
        for other in context.branches[0].other_answers:
            digest.update(np.array(other, "<i4").tobytes())
    has_controls = scores_the_floor(condition.name if condition else None)
    asked = arrangement.contexts if has_controls else arrangement.with_controls_of([]).contexts
    backend.check_rows(arrangement.contexts)
    first = arrangement.contexts[0]
    row = first.row(first.branches[0])
    settings = {
        "model": arm.unchanged.label,
        "variant": variant.name,
        "changes": variant.identity_of_changes,
        "probe": layout.probe_name,
        "context_length": layout.context_length,
        "distances": format_distances(distances),
        **_prompt_facts(arrangement.contexts, backend),
        "anchor": options.anchor,
        **layout.facts(distances),
        **of_condition,
        "layout": options.layout,
        "isolated": options.isolated,
        "filler": layout.filler_name,
        "shots": layout.shots,
        "seed": options.seed,
        "decoys": arrangement.decoys,
        "stale": options.stale,
        "look_alikes": arrangement.look_alikes,
        "moves_with_distance": moves_with_distance,
        "paired": arrangement.paired,
        "exposed": arrangement.exposed,
        "unknown_tokens": round(row[1:].count(backend.tokens.tokenizer.unk_token_id) / len(row), 3),
        "rows": sum(len(context.branches) for context in asked),
        "window": backend.window,
        "inputs_sha256": digest.hexdigest()[:16],
    }
    if taken := backend.identity.keys() & settings.keys():
        raise TypeError(f"the identity of the back end {backend.name} uses {taken}, which a curve's record has already")
    record = ProbeCurve.model_validate(settings | backend.identity)
    return Curve(arm, asked, record, layout.about_examples(), examples, layout.notice, arrangement)
