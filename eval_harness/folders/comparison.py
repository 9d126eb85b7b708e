"""The folder of `distgen compare`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from ..analysis.comparison import SLOPE_COLUMNS, axis_column, overall
from ..report.comparison import TABLE, comparison_content, comparison_figures, gate_verdicts
from ..report.content import Content
from ..report.explanation import describe_loss_changes, loss_change_figure, loss_change_grid
from ..report.style import Picture
from ..storage.manifests import Manifest
from .kind import ResultFolder, register_folder, whole_table

LOSSES = "losses.csv"


class ComparisonManifest(Manifest):
    reserved = (TABLE, "report.html")

    kind: str = "comparison"
    folders_sha256: str = ""
    notes: list[str] = []  # on how the items were paired
    max_drop: float | None = None
    gate_failures: list[str] = []


@register_folder
@dataclass(frozen=True, repr=False)
class Comparison(ResultFolder[ComparisonManifest]):
    """Its summary has a row for each whole curve, with a `verdict`: better, worse or no detectable difference."""

    Manifest = ComparisonManifest

    losses: pd.DataFrame = field(default_factory=pd.DataFrame)  # of two explanations: the change in each cause's

    @classmethod
    def load(cls, folder: Path, manifest: ComparisonManifest) -> Self:
        table = read_comparison(folder, manifest)
        losses = whole_table(folder, manifest, LOSSES) if LOSSES in manifest.checksums else pd.DataFrame()
        return cls(folder, manifest, table, overall(table), losses=losses)

    @property
    def table(self) -> pd.DataFrame:
        """The rows of compare.csv: one for each curve and distance, and one with no distance for each whole curve."""
        return self.results

    @property
    def notes(self) -> list[str]:
        return self.meta.notes

    @property
    def gate_failures(self) -> list[str]:
        """Where a drop of more than `max_drop` is not ruled out, and what would settle it."""
        return self.meta.gate_failures

    @property
    def failed(self) -> bool:
        return bool(self.gate_failures)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {TABLE: self.table} if self.losses.empty else {TABLE: self.table, LOSSES: self.losses}

    def content(self, *others: Self) -> Content:
        content = comparison_content(self.table, self.notes, self.meta.max_drop, self.gate_failures)
        if self.losses.empty:
            return content
        gate = [] if self.meta.max_drop is None else gate_verdicts(self.gate_failures, self.meta.max_drop)
        return replace(
            content, verdicts=describe_loss_changes(self.losses) + gate, grids=[loss_change_grid(self.losses)]
        )

    def figures(self, *others: Self) -> list[Picture]:
        return (
            comparison_figures(self.table, with_scores=True) if self.losses.empty else [loss_change_figure(self.losses)]
        )


def read_comparison(folder: Path, manifest: Manifest) -> pd.DataFrame:
    table = whole_table(folder, manifest, TABLE)
    return table.reindex(columns=list(dict.fromkeys([*table, *SLOPE_COLUMNS]))).astype({axis_column(table): "Int64"})
