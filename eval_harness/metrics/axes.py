"""What a study's tables hold besides the usual, for each axis that runs are tested along."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, ClassVar

Outcome = Mapping[str, Any]


class AxisTables:
    name: ClassVar[str]  # of the column that the results have a row for each value of
    score_columns: ClassVar[list[str]] = []  # more columns of the results
    summary_columns: ClassVar[list[str]]

    def band(self, settings: Mapping[str, Any]) -> str:
        return settings["train"][f"{self.name}s"]

    def tested(self, settings: Mapping[str, Any]) -> str:
        return settings["eval"][f"{self.name}s"]

    def summarize(self, outcome: Outcome) -> dict[str, Any]:
        """The `summary_columns` of a finished run."""
        raise NotImplementedError


class DistanceTables(AxisTables):
    name = "distance"
    summary_columns: ClassVar[list[str]] = ["source_blind"]

    def summarize(self, outcome: Outcome) -> dict[str, Any]:
        return {"source_blind": outcome["source_blind"]}


class LengthTables(AxisTables):
    name = "length"
    score_columns: ClassVar[list[str]] = ["blind_exact_match", "blind_token_accuracy"]
    summary_columns: ClassVar[list[str]] = ["score", "blind_score", "source_blind", "level"]

    def summarize(self, outcome: Outcome) -> dict[str, Any]:
        """Means over the lengths outside the band."""
        unseen = [row for row in outcome["scores"] if not row["in_band"]]
        sources = {
            "score": "token_accuracy",
            "blind_score": "blind_token_accuracy",
            "source_blind": "blind_exact_match",
        }
        means = {name: fmean(row[column] for row in unseen) for name, column in sources.items() if unseen}
        return means | {"level": outcome["level"]}


DISTANCE, LENGTH = DistanceTables(), LengthTables()


def axis_of_run(run: Mapping[str, Any]) -> AxisTables:
    """`run` is as the manifest records it."""
    return LENGTH if "lengths" in run["settings"]["train"] else DISTANCE


def axis_of(manifest: Mapping[str, Any]) -> AxisTables:
    """All runs of a folder share their axis. A probe has no runs, and is of distances."""
    return next(map(axis_of_run, manifest.get("runs", {}).values()), DISTANCE)
