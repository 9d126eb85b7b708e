"""The folder of `distgen compare`."""

from pathlib import Path
from typing import Self

import pandas as pd

from ..metrics.comparison import SLOPE_COLUMNS, axis_column, overall
from ..report.comparison import TABLE, comparison_content, comparison_figures
from ..report.content import Content
from ..report.style import Picture
from ..storage.manifests import Manifest
from .kind import ResultFolder, register_folder, whole_table


class ComparisonManifest(Manifest):
    reserved = (TABLE, "report.html")

    kind: str = "comparison"
    folders_sha256: str = ""
    notes: list[str] = []  # on how the items were paired
    max_drop: float | None = None
    gate_failures: list[str] = []


@register_folder
class Comparison(ResultFolder[ComparisonManifest]):
    """Its summary has a row for each whole curve, with a `verdict`: better, worse or no detectable difference."""

    Manifest = ComparisonManifest

    @classmethod
    def load(cls, folder: Path, manifest: ComparisonManifest) -> Self:
        table = read_comparison(folder, manifest)
        return cls(folder, manifest, table, overall(table))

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
        return {TABLE: self.table}

    def content(self, *others: Self) -> Content:
        return comparison_content(self.table, self.notes, self.meta.max_drop, self.gate_failures)

    def figures(self, *others: Self) -> list[Picture]:
        return comparison_figures(self.table, with_scores=True)


def read_comparison(folder: Path, manifest: Manifest) -> pd.DataFrame:
    table = whole_table(folder, manifest, TABLE)
    return table.reindex(columns=list(dict.fromkeys([*table, *SLOPE_COLUMNS]))).astype({axis_column(table): "Int64"})
