"""The folder of `distgen locate`: a probe whose rows a search has chosen, and the edge that they show."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ..analysis.pairing import Paired, Scored, scored_curve, side_by_side
from ..analysis.searches import POINTS, items_at_the_ends, tabulate_searches
from ..analysis.variants import baselines
from ..errors import UsageError
from ..report.content import Content
from ..report.location import location_content, location_figure
from ..report.style import Picture
from ..storage.manifests import ProbeCurve, ProbeManifest, Public
from .kind import register_folder
from .scores import ProbeResults

_OF_ONE_SEARCH = ("verdict", "shape", "cause", "edge", "edge_low", "edge_high")


class LocationManifest(ProbeManifest):
    kind: Public[str] = "location"


@register_folder
class Location(ProbeResults):
    """Its summary has a row for each search, and its results are of the fresh examples that confirm."""

    Manifest = LocationManifest
    heading = "Where the recall of {} breaks"
    if_no_items = "Repeat the search"

    @staticmethod
    def _results_and_summary(manifest: ProbeManifest, items: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        return tabulate_searches(manifest, items)

    @classmethod
    def _read_tables(cls, folder: Path, manifest: Any) -> Self:
        loaded = super()._read_tables(folder, manifest)
        return replace(loaded, summary=loaded.summary.astype(dict.fromkeys(POINTS, "Int64")))

    @property
    def verdict(self) -> str:
        """One of `edge`, `no_edge` and `unclear`."""
        return str(self._only("verdict"))

    @property
    def edge(self) -> int | None:
        """The first distance or length at which recall has fallen, in tokens. It is None without an edge."""
        return self._only("edge")

    @property
    def edge_low(self) -> int | None:
        return self._only("edge_low")

    @property
    def edge_high(self) -> int | None:
        return self._only("edge_high")

    def _only(self, column: str) -> Any:
        if len(self.summary) > 1:
            raise UsageError(f"this folder holds several searches, each with its own {column}. See `summary`.")
        return self.summary.to_dict("records")[0][column]

    def subject(self) -> str:
        return f"the search in {self.folder}"

    def complete_curves(self) -> list[Scored]:
        """Two searches ask the same rows only at the ends of their range, so those are what is compared."""
        return list(filter(None, map(self._ends, self.meta.curves)))

    @functools.cached_property
    def _paired_curves(self) -> list[tuple[ProbeCurve, ProbeCurve, Paired]]:
        ends = ((base, curve, self._ends(base), self._ends(curve)) for base, curve in baselines(self.meta))
        return [(base, curve, side_by_side(a, b)) for base, curve, a, b in ends if a and b]

    def _ends(self, curve: ProbeCurve) -> Scored | None:
        search = self.summary.to_dict("records")[self.meta.curves.index(curve)]
        of_the_ends = curve.model_copy(update={"rows": 0, "inputs_sha256": curve.inputs_sha256.partition("-")[0]})
        if search["status"] != "done" or self.items.empty:
            return None
        ends = scored_curve(self.meta, items_at_the_ends(self.items), of_the_ends)
        return ends and replace(ends, search={str(column): cell for column, cell in search.items()})

    def findings(self) -> dict[str, Any]:
        only = {name: self._only(name) or None if len(self.summary) == 1 else None for name in _OF_ONE_SEARCH}
        return {"over": self.meta.axis} | only | super().findings()

    def content(self, *others: Self) -> Content:
        return self._with_gate(location_content(self))

    def figures(self, *others: Self) -> list[Picture]:
        return [location_figure(self)]
