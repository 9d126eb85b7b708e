"""The folder of `distgen audit`, and what its report says and shows."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from ..analysis.histogram import BAND_PERCENT, GAP_PARTS, MIN_RECORDS
from ..report.content import Content, Grid
from ..report.excerpts import Part
from ..report.style import BAND, COLOURS, Picture, finish, house_style, panels, shade
from ..storage.folder import OutputFolder
from ..storage.manifests import Manifest, Stored
from .kind import ResultFolder, register_folder, whole_table

TABLES = ("distances.csv", "against.csv", "problems.csv")
_CHAT = "chat messages"  # how the description of such a file begins
BINS, LISTED = 64, 20
_NEVER: dict[str, Any] = {"facecolor": "none", "edgecolor": "#BBBBBB", "hatch": "///", "linewidth": 0}
_REASONS = {
    "absent": "have an answer that is not in their context",
    "no_answer": "have no answer",
    "incomplete": "lack a context or a question",
    "yes_no": "are answered by a yes, a no, a label or an option",
    "elsewhere": "are defined in another file, or after their use",
}


class AuditedFile(Stored):
    name: str
    records: int
    statuses: dict[str, int]
    smallest: int
    median: float
    largest: int
    outside_band: float  # the share of the measured records
    question_first: int = 0  # records
    reading: str = ""
    example: dict[str, Any] | None = None  # one record as it was understood: its place, its answer and its marked parts

    @property
    def measured(self) -> int:
        return self.statuses["ok"] + self.statuses["repeated"]


class AuditManifest(Manifest):
    reserved: ClassVar[tuple[str, ...]] = (*TABLES, "report.html")

    kind: str = "audit"
    tokenizer: str = ""
    vocabulary_sha256: str = ""
    sources: list[dict[str, str]] = []  # hashes of each file's place and content
    files: list[AuditedFile] = []
    statuses: dict[str, str] = {}  # what each means
    band: tuple[int, int] = (0, 0)  # its first and last distance
    context_length: int = 0
    never_seen: list[tuple[int, int]] = []
    command: str | None = None  # that probes a model there
    no_command: str = ""  # why there is none
    probe_reaches: int = 0

    def summary(self) -> pd.DataFrame:
        return pd.DataFrame(file.model_dump(exclude={"statuses", "example"}) | file.statuses for file in self.files)


def attempt_audit(
    folder: OutputFolder[Any], subject: dict[str, str], sources: list[dict[str, str]]
) -> contextlib.AbstractContextManager[None]:
    """An audit replaces only one of the same files, which may have been edited, or moved."""
    manifest = folder.manifest
    folder.refuse_changes(manifest.model_dump(include=set(subject)), subject)
    if not all(old.items() & new.items() for old, new in zip(manifest.sources, sources, strict=False)):
        raise folder.holds_another(f"of another file called {manifest.name}")
    return folder.attempt(**subject, sources=sources)


@register_folder
@dataclass(frozen=True, repr=False)
class Audit(ResultFolder[AuditManifest]):
    """Its results are the first file's `distances`, and its summary has a row for each file."""

    Manifest = AuditManifest
    heading = "Distances in {}"
    against: pd.DataFrame | None = None  # the distances of the second file
    problems: pd.DataFrame = field(default_factory=pd.DataFrame)  # the records whose status is not `ok`

    @classmethod
    def load(cls, folder: Path, manifest: AuditManifest) -> Self:
        distances, problems = (whole_table(folder, manifest, name) for name in ("distances.csv", "problems.csv"))
        against = whole_table(folder, manifest, "against.csv") if len(manifest.files) > 1 else None
        return cls(folder, manifest, distances, manifest.summary(), against=against, problems=problems)

    @property
    def distances(self) -> pd.DataFrame:
        """Each record's number, distance and status."""
        return self.results

    def content(self, *others: Self) -> Content:
        return _content(self.meta, self.problems)

    def tables(self) -> dict[str, pd.DataFrame]:
        named = zip(TABLES, (self.distances, self.against, self.problems), strict=True)
        return {name: table for name, table in named if table is not None}

    def figures(self, *others: Self) -> list[Picture]:
        tables = [table for table in (self.distances, self.against) if table is not None]
        return [_histogram(self.meta, [Counter(map(int, table["distance"].dropna())) for table in tables])]


def _content(manifest: AuditManifest, problems: pd.DataFrame) -> Content:
    (first, *others), (low, high), length = manifest.files, manifest.band, manifest.context_length
    holds = f"{1 - first.outside_band:.1%} of the {first.measured:,} measured records of {first.name}"
    verdicts = [_left_out(file) for file in manifest.files if file.measured < file.records]
    if first.measured < MIN_RECORDS:
        few = f"{first.measured} measured records are too few for a band, or to say what is never seen"
        verdicts.append(("too few", f"{few}. They lie at distances {first.smallest} to {first.largest}"))
    else:
        verdicts.append(("band", f"distances {low} to {high} hold {holds}"))
        gaps = ", ".join(f"{start} to {end}" for start, end in manifest.never_seen)
        among = " by a measured record" if first.measured < first.records else ""
        verdicts.append((f"never seen{among} in a context of {length}", gaps or "no range"))
    if first.reading.startswith(_CHAT) and first.measured < max(MIN_RECORDS, first.records / 2):
        remedy = "If this is an agent's log, add --log, with another --out"
        verdicts.insert(0, ("labels", f"each last reply was taken for an answer. {remedy}"))
    for file in others:
        outside = f"{file.outside_band:.1%} of its {file.measured:,} measured records lie outside the band"
        if first.measured < MIN_RECORDS:
            outside += f" of those few, {low} to {high}"
        verdicts.append((file.name, outside))
    if not manifest.command:
        verdicts.append(("no probe", manifest.no_command))
    elif any(end > manifest.probe_reaches for _, end in manifest.never_seen):
        reach = f"reaches {manifest.probe_reaches}, since its question and worked examples take room too"
        verdicts.append(("a probe", reach))
    table = [
        {"file": file.name, "records": f"{file.records:,}"}
        | {status: f"{file.statuses.get(status, 0):,}" for each in manifest.files for status in each.statuses}
        | {key: f"{getattr(file, key):,.0f}" for key in ("smallest", "median", "largest")}
        for file in manifest.files
    ]
    notes = [
        f"The distance is the number of the context's tokens after the source, as {manifest.tokenizer} counts. "
        "The source is the record's evidence, or else its answer. The question never counts.",
        f"The band is the narrowest span that holds {BAND_PERCENT}% of the measured records. A range without records "
        f"is listed if it is at least 1/{GAP_PARTS} of the context length.",
        *(f"{status}: {meaning}." for status, meaning in manifest.statuses.items()),
    ]
    rows = [{str(key): str(cell) for key, cell in row.items()} for row in problems[:LISTED].to_dict("records")]
    grids = [Grid("Records to look at", rows, "The first ones; problems.csv has more.", long=True)] if rows else []
    samples = [_sample(file, file.example) for file in manifest.files if file.example]
    return Content(verdicts, table, notes, grids, manifest.command, samples=samples)


def _left_out(file: AuditedFile) -> tuple[str, str]:
    only = "only " if 2 * file.measured < file.records else ""
    reasons = ", ".join(
        f"{count:,} {_REASONS[status]}" for status, count in file.statuses.items() if count and status in _REASONS
    )
    return file.name, f"{only}{file.measured:,} of its {file.records:,} records could be measured: {reasons}"


def _sample(file: AuditedFile, example: dict[str, Any]) -> tuple[str, list[Part]]:
    heading = f"{file.name} was read as {file.reading}."
    if first := file.question_first:
        heading += f" In {first:,} records the question comes first, so the distance runs to the prompt's end."
    heading += f" At {example['place']}, the answer is {example['answer']!r}:"
    return heading, [Part(*part) for part in example["parts"]]


def _histogram(manifest: AuditManifest, counts: Sequence[Counter[int]]) -> Picture:
    end = max(manifest.context_length, manifest.band[1] + 1, *(int(_quantile(each, 0.99)) + 1 for each in counts))
    width = -(-end // BINS)
    edges = np.arange(0, end + width, width)
    with house_style():
        figure, (axes,) = panels([""], "distance (tokens)", "share of the records")
        legend: dict[str, Any] = {}
        for number, (file, each) in enumerate(zip(manifest.files, counts, strict=True)):
            shares = np.histogram(list(each), edges - 0.5, weights=list(each.values()))[0] / each.total()
            beyond = f" ({1 - shares.sum():.1%} farther)" if max(each) >= edges[-1] else ""
            style: dict[str, Any] = {"linewidth": 1.6} if number else {"fill": True, "alpha": 0.75}
            label = f"against {file.name}{beyond}" if number else f"{file.name}{beyond}"
            legend[label] = axes.stairs(shares, edges - 0.5, color=COLOURS[number], **style)
        axes.set_xlim(-0.5, edges[-1])
        if counts[0].total() >= MIN_RECORDS:
            shade(axes, [manifest.band])
            for low, high in manifest.never_seen:
                axes.axvspan(low - 0.5, high + 0.5, zorder=0, **_NEVER)
            legend |= {f"band ({BAND_PERCENT}%)": Patch(color=BAND), "never seen": Patch(**_NEVER)}
        return Picture("histogram", finish(figure, legend), f"The records' distances, in bins of {width} tokens.")


def _quantile(counts: Counter[int], share: float) -> float:
    return np.quantile(list(counts), share, weights=list(counts.values()), method="inverted_cdf")
