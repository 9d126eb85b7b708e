"""The folder of `distgen explain`: a probe whose curves have conditions, and the losses between those."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from ..analysis.ladder import (
    ALONE_FAR,
    ALONE_LONG,
    CONDITIONS,
    DECOYS,
    FAR,
    TASK_TOLERANCE,
    Condition,
    largest_cause,
    may_be_due_to_a_floor,
    may_be_due_to_cuts,
    may_be_due_to_the_start,
    tabulate_ladder,
)
from ..analysis.summary import LEARNED
from ..errors import Damaged, UsageError
from ..report.content import Content, number, without_constant
from ..report.conversations import conversation_caveats
from ..report.explanation import (
    MAY_BE_A_FLOOR,
    MAY_BE_CUT,
    MAY_BE_THE_START,
    ablation_grid,
    budget_figure,
    budget_grids,
    describe_ablation,
    describe_budget,
    describe_cost_of_decoys,
    heads_figure,
    title_of,
)
from ..report.servers import server_caveats, server_warnings
from ..report.style import Picture
from ..report.verdict import describe_incomplete
from ..report.wrong_answers import failed_rows, mistake_sentences
from ..results import Results
from ..storage.bands import band_points
from ..storage.columns import LABELS
from ..storage.manifests import ProbeCurve, ProbeManifest, Public
from .advice import Explained, Invocation, advise
from .kind import intact_table, register_folder, whole_table
from .scores import ProbeResults

BUDGET, ORDER, HEADS, ABLATION = "explain.csv", "order.csv", "heads.csv", "ablation.csv"
_NOTES = [
    "Each condition asks the same examples. Only the text changes, and never the attention mask.",
    "Competition is what decoys cost in a short row, and length is what the full context length then costs. With the "
    "other losses and what is lost to the task, they add up to 1 minus the far score.",
    f"A loss is detectable if its 95% interval lies above 0. That of the task must lie above {TASK_TOLERANCE}, and no "
    f"condition may score {LEARNED} or more. The floor is the score when the source is not in the context, and is "
    "measured under the condition far.",
]
_WITH_INTERACTION = (
    "Distance is what a lone source loses as it moves back, and the interaction is what a source among decoys loses on "
    "top of that."
)
_WITHOUT_INTERACTION = (
    "This folder lacks the condition alone_long, so its loss to distance includes the interaction with decoys. Repeat "
    "the command to tell the two apart."
)
Key = tuple[Any, ...]  # a model, a probe and a context length


class ExplanationManifest(ProbeManifest):
    reserved: ClassVar[tuple[str, ...]] = (*ProbeManifest.reserved, BUDGET)

    kind: Public[str] = "explanation"
    invocations: dict[str, Invocation] = {}  # by the model's label
    probe_files: dict[str, str] = {}  # what `--probe` takes, by the probe's name


@register_folder
@dataclass(frozen=True, repr=False)
class Explanation(ProbeResults):
    Manifest = ExplanationManifest
    heading = "Why {} misses"

    budget: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each curve and cause
    order: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each curve
    heads: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each condition and head
    ablation: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row for each set of heads that was switched off

    @classmethod
    def tabulate(cls, folder: Path, manifest: ProbeManifest) -> Self:
        found = super().tabulate(folder, manifest)
        budget, order = tabulate_ladder(manifest, found.items)
        return replace(found, budget=budget, order=order)._with_heads(folder)

    @classmethod
    def _read_tables(cls, folder: Path, manifest: Any) -> Self:
        budget, order = (whole_table(folder, manifest, name) for name in (BUDGET, ORDER))
        return replace(super()._read_tables(folder, manifest), budget=budget, order=order)._with_heads(folder)

    def _with_heads(self, folder: Path) -> Self:
        """Add the tables of heads.

        Only the model could give them again, so a damaged one is left out until the command is repeated.
        """
        try:
            attention, ablation = (intact_table(folder, self.meta, name) for name in (HEADS, ABLATION))
        except Damaged:
            return self
        return replace(self, heads=attention, ablation=ablation)

    @property
    def causes(self) -> dict[Key, str]:
        """The largest detectable cause of each complete curve, by its model, probe and context length."""
        curves = self.budget.groupby(LABELS, sort=False)
        return {key: "unclear" if self._doubt(key) else largest_cause(own, self._scores(key)) for key, own in curves}

    @property
    def cause(self) -> str:
        """One of `task`, `competition`, `length`, `distance`, `interaction` and `none`.

        It is `unclear` where the largest loss may not be what it seems, as when a server may have cut the prompts.
        """
        if self.failed:
            raise UsageError("this explanation is incomplete, so it names no cause. Repeat it.")
        if len(self.causes) > 1:
            raise UsageError("this explanation has several curves, each with its own cause. See `causes`.")
        return next(iter(self.causes.values()))

    def subject(self) -> str:
        return f"the explanation in {self.folder}"

    def findings(self) -> dict[str, Any]:
        causes = [dict(zip(LABELS, key, strict=True)) | {"cause": cause} for key, cause in self.causes.items()]
        only = self.cause if len(causes) == 1 and not self.failed else None
        sent = sum(self.meta.sent_tokens.values())
        return {"cause": only, "causes": pd.DataFrame(causes), "losses": self.budget, "sent_tokens": sent}

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"results.csv": self.results, "summary.csv": self.summary, BUDGET: self.budget, ORDER: self.order}
        return tables if self.heads.empty else tables | {HEADS: self.heads, ABLATION: self.ablation}

    def content(self, *others: Self) -> Content:
        verdicts, causes = server_warnings(self.summary, [self.meta]), self.causes
        for key, own in self.budget.groupby(LABELS, sort=False):
            verdicts.append((title_of(key), describe_budget(own, self._scores(key), self._doubt(key))))
        for row in self.order.to_dict("records"):
            if causes[tuple(map(row.get, LABELS))] != "unclear" and (words := describe_cost_of_decoys(row)):
                verdicts.append((f"{title_of(tuple(map(row.get, LABELS)))}, decoys", words))
        for row in self.summary[self.summary["status"] != "done"].to_dict("records"):
            verdicts.append((f"{title_of(tuple(map(row.get, LABELS)))}, {row['condition']}", describe_incomplete(row)))
        grids = [] if self.budget.empty else budget_grids(self.budget)
        if not self.ablation.empty:
            verdicts += describe_ablation(self.ablation)
            grids.append(ablation_grid(self.ablation))
        caveats = [*dict.fromkeys(self._caveats()), *server_caveats(self.summary, [self.meta])]
        asked = [each for each in CONDITIONS if each.name in set(self.summary["condition"])]
        notes = [*caveats, *(f"{each.name}: {each.words}." for each in asked), *_NOTES]
        notes += [_WITH_INTERACTION] if ALONE_LONG in asked else []
        purpose, command = self._next_command()
        content = Content(verdicts, self._rungs(), notes, grids, command, caveats, purpose=purpose)
        far = [self._far()]
        return replace(content, mistakes=mistake_sentences(far), failures=failed_rows(far))

    def figures(self, *others: Self) -> list[Picture]:
        pictures = [] if self.budget.empty else [budget_figure(self.budget, self.causes)]
        return pictures if self.heads.empty else [*pictures, heads_figure(self.heads)]

    def _scores(self, key: Key) -> dict[str, float]:
        """Give a curve's score under each condition."""
        return self.summary.groupby(LABELS).get_group(key).set_index("condition")["mean"].to_dict()

    def _curve(self, key: Key, condition: Condition) -> ProbeCurve:
        return next(curve for curve in self.meta.curves if curve.key == (*key, condition.name))

    def _doubt(self, key: Key) -> str | None:
        """Say why a curve's largest loss may not be what it seems."""
        losses = self.budget.groupby(LABELS).get_group(key)
        cause = largest_cause(losses, self._scores(key))
        if self.summary.groupby(LABELS).get_group(key)["unverified"].any() and may_be_due_to_cuts(losses, cause):
            return MAY_BE_CUT
        if may_be_due_to_a_floor(self._scores(key), cause):
            return MAY_BE_A_FLOOR
        far, short = (_place_of_source(self._curve(key, condition)) for condition in (FAR, DECOYS))
        return MAY_BE_THE_START if far <= 2 * short and may_be_due_to_the_start(losses, cause) else None

    def _far(self) -> Results[ProbeManifest]:
        """Keep the items of the condition that the others explain."""
        items: Callable[[], pd.DataFrame] = self.items[self.items["condition"] == FAR.name].copy
        return replace(self, _read_items=items)

    def _rungs(self) -> list[dict[str, str]]:
        rows = []
        for curve, row in zip(self.meta.curves, self.summary.to_dict("records"), strict=True):
            interval = f"{row['mean']:.2f} ({row['ci_low']:.2f}-{row['ci_high']:.2f})"
            cells = {"model": curve.model, "probe": curve.probe, "context": str(curve.context_length)}
            cells["condition"] = str(curve.condition)
            cells["exact match"] = interval if row["status"] == "done" else row["status"]
            cells |= {"tokens": str(curve.row_tokens), "distance": curve.distances}
            cells |= {"decoys": str(row["decoys"]), "examples": str(curve.examples)}
            rows.append(cells | {"floor": number(row["floor"])})
        return without_constant(rows, ["model", "probe", "context"])

    def _caveats(self) -> list[str]:
        caveats = [] if ALONE_LONG.name in set(self.summary["condition"]) else [_WITHOUT_INTERACTION]
        caveats += conversation_caveats([self])
        for curve, floor in zip(self.meta.curves, self.summary["floor"], strict=True):
            if curve.condition != FAR.name:
                continue
            if not curve.decoys + curve.look_alikes:
                caveats.append(f"Most rows of {curve.probe} have no decoy, so they cannot show competition.")
            if floor > 0.5:
                caveats.append(f"{curve.model} scores {floor:.2f} without the source, which hides what it loses.")
            if curve.window and curve.window < curve.context_length:
                caveats.append(f"Some layers of {curve.model} see only the last {curve.window} tokens.")
        return caveats

    def _next_command(self) -> tuple[str, str | None]:
        """Say what to do about the curve that misses most, and give the command."""
        if self.budget.empty or not isinstance(manifest := self.meta, ExplanationManifest):
            return "", None
        key = self.budget.groupby(LABELS, sort=False)["loss"].sum().idxmax()
        far = self._curve(key, FAR)
        if far.model not in manifest.invocations or self._doubt(key) == MAY_BE_CUT:  # a published copy has none
            return "", None
        wording = [] if far.data else ["--probe", manifest.probe_files.get(far.probe, far.probe)]
        curve = Explained(manifest.invocations[far.model], wording, self._curve(key, DECOYS), far)
        purpose, words = advise(self._finding(key), curve)
        if "DIR" in words and not self.folder:
            return "", None
        return purpose, shlex.join(["distgen", *map(str, words)])

    def _finding(self, key: Key) -> str:
        """Name what a curve's next command should follow up, as `advise` takes it."""
        cause, scores = self.causes[key], self._scores(key)
        needs_decoys = cause in ("length", "distance") and scores[ALONE_FAR.name] >= LEARNED
        if cause in ("competition", "interaction") or needs_decoys:
            return "decoys"
        if cause == "none" and scores[FAR.name] < LEARNED:
            return "undetected"
        return {MAY_BE_THE_START: "start", MAY_BE_A_FLOOR: "distance"}.get(self._doubt(key) or "", cause)


def _place_of_source(curve: ProbeCurve) -> int:
    """Give about how many tokens precede the source at the curve's farthest distance."""
    return curve.unedited_length - max(band_points(curve.distances))
