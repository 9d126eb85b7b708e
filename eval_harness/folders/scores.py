"""Folders of scored items: a probe, a study, or tests of a saved model. Their tables follow from the items."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from ..analysis.axes import AXES
from ..analysis.gate import dropped_points, low_points, outcome_of
from ..analysis.pairing import Paired, Scored, probe_curves, run_curves
from ..analysis.probes import SCORED, item_table, tabulate_probe
from ..analysis.runs import chosen_runs, tabulate_positions, tabulate_progress, tabulate_runs
from ..analysis.variants import baselines, differences, paired_curves
from ..analysis.verdict import COLUMNS as VERDICT_COLUMNS
from ..errors import Damaged, UsageError
from ..report import comparison
from ..report.content import Content
from ..report.probe import probe_content
from ..report.probe_figures import probe_figures
from ..report.study import study_content, study_figures
from ..report.style import Picture
from ..results import M
from ..storage.atomic import StrPath
from ..storage.folder import MANIFEST, OutputFolder
from ..storage.items import ITEMS, read_items
from ..storage.json_files import check_file
from ..storage.manifests import BASE, EvalManifest, FailedPoint, ProbeCurve, ProbeManifest, StudyManifest, line_of
from ..storage.migrate import is_current_summary, migrate_item, migrate_summary, migrate_table
from ..storage.runs import Outcome, RunFolder
from .kind import ResultFolder, load_results, open_manifest, register_folder, whole_table

OPTIONAL_TABLES = ("progress", "positions")  # that only some studies have, each in a CSV file of that name
RIVALS = "rivals"  # A study with `against` keeps a copy of the other study's tables in this folder.


class ScoredFolder(ResultFolder[M]):
    scores_in: ClassVar[str]  # the file or the folder that has the items
    if_no_items: ClassVar[str]  # what to do about it

    @classmethod
    def read_items(cls, folder: Path, manifest: Any) -> pd.DataFrame:
        raise NotImplementedError

    @classmethod
    def tabulate(cls, folder: Path, manifest: Any) -> Self:
        """Work the tables out from the scores."""
        raise NotImplementedError

    def complete_curves(self) -> list[Scored]:
        raise NotImplementedError

    @classmethod
    def load(cls, folder: Path, manifest: Any) -> Self:
        try:
            return cls._read_tables(folder, manifest)
        except Damaged as damage:
            if manifest.finished and not (folder / cls.scores_in).exists():
                raise Damaged(damage.args[0], "Restore it from a copy, or repeat the command that made it.") from None
        return cls.tabulate(folder, manifest)

    @classmethod
    def _read_tables(cls, folder: Path, manifest: Any) -> Self:
        read = functools.partial(whole_table, folder, manifest)
        summary = read("summary.csv", ["context_length", "status"])
        results = read("results.csv", [AXES[manifest.axis].name, "n", "exact_match", "ci_low", "ci_high"])
        was_trained = "training.csv" in manifest.checksums
        training = read("training.csv", ["run", "step"]) if was_trained else pd.DataFrame()
        return cls(folder, manifest, results, summary, training, functools.partial(cls.read_items, folder, manifest))

    def curves(self, run: str | None) -> list[Scored]:
        if run is None:
            return self._whole(self.summary, self.complete_curves())
        if run not in self.line_names():
            raise UsageError(
                f"{self.folder} has no model or variant {run}. Choose from: {', '.join(self.line_names())}."
            )
        curves = [curve for curve in self.complete_curves() if curve.name == run]
        return self._whole(self.with_lines([run]).summary, curves)

    def _whole(self, summary: pd.DataFrame, curves: list[Scored]) -> list[Scored]:
        """A gate must not pass on a part of the work."""
        if (summary["status"] != "done").any():
            raise UsageError(f"{self.folder or self.meta.name} is not finished. Repeat the command that made it.")
        if len(curves) < len(summary):
            raise UsageError(
                f"{self.folder} holds totals, but not the items that a comparison needs. {self.if_no_items}."
            )
        return curves

    def with_lines(self, names: Sequence[str]) -> Self:
        results, summary = (table[self._lines(table).isin(names)] for table in (self.results, self.summary))
        return replace(self, results=results, summary=summary)

    def line_names(self) -> list[str]:
        return list(self._lines(self.summary).unique())

    def _lines(self, table: pd.DataFrame) -> pd.Series:
        """Name the line of the figures that each row of a table belongs to."""
        return table["variant"]

    def mend(self, folder: OutputFolder[Any], say: Callable[[str], None]) -> None:
        try:
            if self.meta.finished and self.meta.can_continue:  # or else they are left as they are
                self._read_tables(folder.path, self.meta)
        except Damaged as damage:
            say(f"{damage.args[0]} is damaged, so the tables are made again from the scores.")
            self.write_tables(folder)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"results.csv": self.results, "summary.csv": self.summary}
        return tables if self.training.empty else tables | {"training.csv": self.training}


@register_folder
class ProbeResults(ScoredFolder[ProbeManifest]):
    Manifest = ProbeManifest
    scores_in, if_no_items = ITEMS, "Repeat the probe"

    @classmethod
    def read_items(cls, folder: Path, manifest: ProbeManifest) -> pd.DataFrame:
        if (folder / ITEMS).exists():  # a copy of the tables alone has none
            check_file(folder / ITEMS, manifest.checksums)
        return item_table(map(migrate_item, read_items(folder / ITEMS)), [*manifest.label_names, "distance"])

    @classmethod
    def tabulate(cls, folder: Path, manifest: ProbeManifest) -> Self:
        items = functools.partial(cls.read_items, folder, manifest)
        return cls(folder, manifest, *cls._results_and_summary(manifest, items()), _read_items=items)

    @staticmethod
    def _results_and_summary(manifest: ProbeManifest, items: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        return tabulate_probe(manifest, items)

    @classmethod
    def load(cls, folder: Path, manifest: Any) -> Self:
        """A summary that an earlier release judged is judged again, from the items if they are there."""
        loaded = super().load(folder, manifest)
        if is_current_summary(summary := loaded.summary):
            return loaded
        if loaded.items["status"].isin(SCORED).sum() == summary["scored"].sum():
            summary = tabulate_probe(manifest, loaded.items)[1]
        else:
            summary = migrate_summary(summary, [curve.layout for curve in manifest.curves], VERDICT_COLUMNS)
        return replace(loaded, results=migrate_table(loaded.results), summary=summary)

    def subject(self) -> str:
        return "a probe"

    @functools.cached_property
    def differences(self) -> pd.DataFrame:
        """Each variant minus `base`, and each further model minus the first. An empty distance is the whole curve."""
        return differences(self.meta, self._paired_curves)

    @functools.cached_property
    def _paired_curves(self) -> list[tuple[ProbeCurve, ProbeCurve, Paired]]:
        return paired_curves(self.meta, self.items) if any(baselines(self.meta)) else []

    @property
    def _pairs(self) -> list[Paired]:
        return [pair for *_, pair in self._paired_curves]

    @property
    def gate_failures(self) -> list[str]:
        """Where a drop of more than `max_drop` is not ruled out, and what would settle it."""
        return [] if self.meta.max_drop is None else comparison.gate_failures([], self._pairs, self.meta.max_drop)

    @functools.cached_property
    def failed_points(self) -> list[FailedPoint]:
        """An incomplete curve passes no gate."""
        max_drop, fail_under, failed = self.meta.max_drop, self.meta.fail_under, []
        if max_drop is not None:
            failed += dropped_points([], self._pairs, max_drop)
        if fail_under is not None:
            failed += low_points(self.results, list(self._lines(self.results)), self.meta.axis, fail_under)
        for curve, status in zip(self.meta.curves, self.summary["status"], strict=False):
            if status != "done" and (max_drop, fail_under) != (None, None):
                rule: Any = "fail_under" if max_drop is None else "max_drop"
                failed.append(FailedPoint(rule=rule, curve=curve.name, distance=None, outcome="inconclusive"))
        return failed

    @property
    def gate(self) -> str | None:
        return None if (self.meta.max_drop, self.meta.fail_under) == (None, None) else outcome_of(self.failed_points)

    @property
    def failed(self) -> bool:
        return super().failed or self.gate not in (None, "pass")

    def model_names(self) -> list[str]:
        return list(dict.fromkeys(curve.model for curve in self.meta.curves))

    def findings(self) -> dict[str, Any]:
        return {"differences": self.differences, "sent_tokens": sum(self.meta.sent_tokens.values())}

    def content(self, *others: Self) -> Content:
        content = probe_content([self, *others], pd.DataFrame() if others else self.differences)
        return content if others else self._with_gate(content)

    def _with_gate(self, content: Content) -> Content:
        details, max_drop, fail_under = [], self.meta.max_drop, self.meta.fail_under
        if max_drop is not None and (self.summary["status"] == "done").all():
            details += comparison.gate_verdicts(self.gate_failures, max_drop)
        if fail_under is not None:
            details += comparison.describe_low_points(self.failed_points, fail_under, self.meta.axis)
        gate = comparison.gate_headline(self.gate) + details
        return replace(content, verdicts=gate + content.verdicts, conclusion=gate + content.conclusion)

    def figures(self, *others: Self) -> list[Picture]:
        return probe_figures([self, *others], pd.DataFrame() if others else self.differences)

    def _lines(self, table: pd.DataFrame) -> pd.Series:
        names = self.meta.line_names()
        variants = table["variant"] if "variant" in table else [BASE] * len(table)
        return pd.Series([names[line] for line in map(line_of, table["model"], variants)], table.index, object)

    def complete_curves(self) -> list[Scored]:
        return probe_curves(self.meta, self.items)

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() if self.differences.empty else super().tables() | {comparison.TABLE: self.differences}


@register_folder
@dataclass(frozen=True, repr=False)
class StudyResults(ScoredFolder[StudyManifest]):
    rivals_drawn: Sequence[str] | None = None

    Manifest = StudyManifest
    scores_in, if_no_items = "runs", "Finish it, or test its models with `distgen eval`, which keeps them"

    @classmethod
    def read_items(cls, folder: Path, manifest: StudyManifest) -> pd.DataFrame:
        labels, tables = ["run", "task", "context_length", AXES[manifest.axis].name], []
        for run in (RunFolder.of(folder, name) for name in manifest.runs):
            if "scores" in (outcome := run.outcome()):
                check_file(run.items, outcome.get("checksums", {}))
                tables.append(item_table(read_items(run.items), labels))
        tables = [table for table in tables if len(table)]
        return pd.concat(tables, ignore_index=True) if tables else item_table([], labels)

    @classmethod
    def tabulate(cls, folder: Path, manifest: StudyManifest, outcomes: Mapping[str, Outcome] | None = None) -> Self:
        outcomes = outcomes or {name: RunFolder.of(folder, name).outcome() for name in manifest.runs}
        items = functools.partial(cls.read_items, folder, manifest)
        optional = {"progress": tabulate_progress(manifest, outcomes), "positions": tabulate_positions(outcomes)}
        return cls(folder, manifest, *tabulate_runs(manifest, outcomes), items, **optional)._with_rivals()

    @classmethod
    def _read_tables(cls, folder: Path, manifest: Any) -> Self:
        stored = [name for name in OPTIONAL_TABLES if f"{name}.csv" in manifest.checksums]
        optional: dict[str, Any] = {name: whole_table(folder, manifest, f"{name}.csv") for name in stored}
        return replace(super()._read_tables(folder, manifest), **optional)._with_rivals()

    def _with_rivals(self) -> Self:
        if self.folder and f"{RIVALS}/{MANIFEST}" in self.meta.checksums and (self.folder / RIVALS).is_dir():
            return replace(self, rivals=load_results(self.folder / RIVALS))
        return self

    def line_names(self) -> list[str]:
        return super().line_names() + ([] if self.rivals is None else list(self.rivals.summary["variant"].unique()))

    def with_lines(self, names: Sequence[str]) -> Self:
        return replace(super().with_lines(names), rivals_drawn=names)

    def tables(self) -> dict[str, pd.DataFrame]:
        optional = {f"{name}.csv": getattr(self, name) for name in OPTIONAL_TABLES}
        return super().tables() | {name: table for name, table in optional.items() if not table.empty}

    def subject(self) -> str:
        return f"a study of {self.meta.axis} tasks"

    def content(self, *others: Self) -> Content:
        return study_content([self, *others])

    def figures(self, *others: Self) -> list[Picture]:
        return study_figures([self, *others], self.rivals_drawn)

    def curves(self, run: str | None) -> list[Scored]:
        """`run` may name a variant too. Otherwise the settings that `select` has passed over are left out."""
        summary = chosen_runs(self.summary)
        if run is not None:
            is_a_run = run in self.meta.runs
            summary = self.summary[self.summary["run"] == run] if is_a_run else summary[summary["variant"] == run]
        if summary.empty and run in self.line_names():
            problem = f"{run} is a rival, of which {self.folder} holds only totals, and a comparison needs items"
            raise UsageError(f"{problem}. The report ranks it. To compare them, train it as a variant of your own.")
        if summary.empty:
            raise UsageError(f"{self.folder} has no variant {run}. Choose from: {', '.join(super().line_names())}.")
        return self._whole(summary, [curve for curve in self.complete_curves() if curve.name in set(summary["run"])])

    def complete_curves(self) -> list[Scored]:
        """A run that was tested by a probe has that probe's curve, and so pairs with any other on the same rows."""
        curves = run_curves(self.meta, self.items)
        for place, curve in enumerate(curves):
            if self.folder and ((path := RunFolder.of(self.folder, curve.name).probe) / MANIFEST).is_file():
                for probed in ProbeResults.load(path, open_manifest(path)).complete_curves():
                    curves[place] = replace(
                        probed, name=curve.name, labels=curve.labels, seed=curve.seed, variant=curve.variant
                    )
        return curves


@register_folder
class EvalResults(StudyResults):
    Manifest = EvalManifest


def run_in_study(path: StrPath) -> tuple[Path, str | None]:
    """Give the results folder and the run's name for OUT/runs/RUN. Any other path is itself the folder."""
    whole = Path(path).expanduser().resolve()
    if whole.parent.name != "runs" or (whole / MANIFEST).exists():
        return Path(path).expanduser(), None
    if whole.name not in (runs := getattr(open_manifest(whole.parents[1]), "runs", {})):
        raise UsageError(f"there is no run {path}. Choose from: {', '.join(runs)}.")
    return whole.parents[1], whole.name
