"""The folder of `distgen explain`: a probe whose curves have conditions, and the losses between those."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from ..analysis.ladder import ALONE_FAR, CONDITIONS, FAR, LONG, TASK_TOLERANCE, Condition, named_cause, tabulate_ladder
from ..analysis.summary import LEARNED
from ..errors import Damaged, UsageError
from ..report.content import Content, number, without_constant
from ..report.conversations import conversation_caveats
from ..report.explanation import (
    ablation_grid,
    budget_figure,
    describe_ablation,
    describe_budget,
    describe_order,
    heads_figure,
    title_of,
)
from ..report.servers import server_caveats, server_warnings
from ..report.style import Picture
from ..report.verdict import describe_incomplete
from ..report.wrong_answers import failed_rows, mistake_sentences
from ..results import Results
from ..storage.columns import LABELS
from ..storage.manifests import ProbeCurve, ProbeManifest, Public, Stored
from .kind import intact_table, register_folder, whole_table
from .scores import ProbeResults

BUDGET, ORDER, HEADS, ABLATION = "explain.csv", "order.csv", "heads.csv", "ablation.csv"
_NOTES = [
    "Each condition asks the same examples, with one change from the one before. A loss is the fall in exact match "
    "at that step, so the four add up to 1 minus the far score. Only the text changes, and never the attention mask.",
    f"A loss is detectable if its 95% interval lies above 0, or for the task above {TASK_TOLERANCE}. The floor is "
    "the score when the source is not in the context.",
    "The last condition is no step. With it, decoys are also added last, which shows whether the order matters.",
]


class Invocation(Stored):
    """How to name one model and its rows in another command."""

    source: str
    flags: list[str]
    can_be_tuned: bool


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
        """Only the model could give these again, so a damaged one is left out until the command is repeated."""
        try:
            attention, ablation = (intact_table(folder, self.meta, name) for name in (HEADS, ABLATION))
        except Damaged:
            return self
        return replace(self, heads=attention, ablation=ablation)

    @property
    def causes(self) -> dict[tuple[Any, ...], str]:
        """The largest detectable cause of each complete curve, by its model, probe and context length."""
        unverified = self.summary.groupby(LABELS)["unverified"].sum()
        curves = self.budget.groupby(LABELS, sort=False)
        return {key: named_cause(losses, may_be_cut=unverified[key] > 0) for key, losses in curves}

    @property
    def cause(self) -> str:
        """One of `task`, `competition`, `length`, `distance` and `none`, or `unclear` if prompts may have been cut."""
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
            verdicts.append((title_of(key), describe_budget(own, causes[key], self._score(key, ALONE_FAR))))
        for row in self.order.to_dict("records"):
            if causes[tuple(map(row.get, LABELS))] != "unclear" and (words := describe_order(row)):
                verdicts.append((f"{title_of(tuple(map(row.get, LABELS)))}, order", words))
        for row in self.summary[self.summary["status"] != "done"].to_dict("records"):
            verdicts.append((f"{title_of(tuple(map(row.get, LABELS)))}, {row['condition']}", describe_incomplete(row)))
        grids = []
        if not self.ablation.empty:
            verdicts += describe_ablation(self.ablation)
            grids.append(ablation_grid(self.ablation))
        caveats = [*dict.fromkeys(self._caveats()), *server_caveats(self.summary, [self.meta])]
        notes = [*caveats, *(f"{each.name}: {each.words}." for each in CONDITIONS), *_NOTES]
        purpose, command = self._next_command()
        content = Content(verdicts, self._rungs(), notes, grids, command, caveats, purpose=purpose)
        far = [self._far()]
        return replace(content, mistakes=mistake_sentences(far), failures=failed_rows(far))

    def figures(self, *others: Self) -> list[Picture]:
        pictures = [] if self.budget.empty else [budget_figure(self.budget, self.causes)]
        return pictures if self.heads.empty else [*pictures, heads_figure(self.heads)]

    def _score(self, key: tuple[Any, ...], condition: Condition) -> float:
        return self.summary.set_index(self.meta.label_names)["mean"][*key, condition.name]

    def _far(self) -> Results[ProbeManifest]:
        """Keep the items of the condition that the others explain."""
        items: Callable[[], pd.DataFrame] = self.items[self.items["condition"] == FAR.name].copy
        return replace(self, _read_items=items)

    def _rungs(self) -> list[dict[str, str]]:
        rows = []
        for curve, row in zip(self.meta.curves, self.summary.to_dict("records"), strict=True):
            interval = f"{row['mean']:.2f} ({row['ci_low']:.2f}-{row['ci_high']:.2f})"
            cells = {"model": curve.model, "probe": curve.probe, "context": str(curve.context_length)}
            cells |= {"condition": str(curve.condition), "tokens": str(curve.row_tokens), "distance": curve.distances}
            cells |= {"decoys": str(row["decoys"]), "examples": str(curve.examples)}
            cells["exact match"] = interval if row["status"] == "done" else row["status"]
            rows.append(cells | {"floor": number(row["floor"])})
        return without_constant(rows, ["model", "probe", "context"])

    def _caveats(self) -> list[str]:
        caveats = conversation_caveats([self])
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
        (near,) = (curve for curve in manifest.curves if curve.key == (*key, LONG.name))
        if near.model not in manifest.invocations:  # a published copy has none
            return "", None
        cause = self.causes[key]
        if cause in ("length", "distance") and self._score(key, ALONE_FAR) >= LEARNED:
            cause = "competition"  # it is lost only among decoys, and has their remedy
        if cause == "none" and self._score(key, FAR) < LEARNED:
            cause = "unknown"
        purpose, words = _advice(cause, near, manifest, self.folder)
        return purpose, shlex.join(["distgen", *map(str, words)]) if words else None


def _advice(cause: str, near: ProbeCurve, manifest: ExplanationManifest, folder: Path | None) -> tuple[str, list[Any]]:
    model, length = manifest.invocations[near.model], near.context_length
    wording = [] if near.data else ["--probe", manifest.probe_files.get(near.probe, near.probe)]
    probe = ["probe", model.source, *model.flags, *wording, "--context-length"]
    if cause == "unclear":
        return "", []
    if cause == "competition" and model.can_be_tuned:
        return "To train it among decoys", ["tune", model.source, "--context-length", length]
    if cause in ("task", "competition"):
        return "To read what it answers instead", ["show", folder, "--wrong"] if folder else []
    if cause == "length":
        lengths = f"{length // 2},{3 * length // 4},{length}"
        return "To find the length from which it fails", [*probe, lengths, "--distances", near.distances]
    if cause == "unknown":
        return "To look again with more examples", ["explain", *probe[1:], length, "--examples", 4 * near.examples]
    if cause == "distance":
        return "To find the distance from which it fails", [*probe, length]
    return "To test the distances in between", [*probe, length]
