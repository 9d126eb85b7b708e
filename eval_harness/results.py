"""A folder of scores, as Python sees it: of a study, of a test of a saved model, or of a probe."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from .errors import Damaged, UsageError
from .metrics import probes
from .metrics.axes import axis_of
from .metrics.bands import band_points
from .metrics.runs import tabulate_runs
from .storage.atomic import StrPath
from .storage.folder import MANIFEST, Manifest, OutputFolder, load_manifest
from .storage.items import ITEMS, read_items
from .storage.records import has_checksum
from .storage.runs import Outcome, RunFolder
from .storage.tables import as_csv, read_table

KINDS = ("study", "test", "probe")


@dataclass(frozen=True, repr=False)
class Results:
    """The tables of one output folder."""

    folder: Path | None  # None where nothing was written
    manifest: Manifest
    results: pd.DataFrame  # a row per run (or model and probe) and distance or length
    summary: pd.DataFrame  # a row per run (or model and probe)
    training: pd.DataFrame  # a row per run and point of its learning curve; empty where nothing was trained
    _read_items: Callable[[], pd.DataFrame] = field(default=pd.DataFrame, compare=False)

    @functools.cached_property
    def items(self) -> pd.DataFrame:
        """A row per scored answer, read when it is first used. Runs that stored no items have no rows."""
        return self._read_items()

    @property
    def failed(self) -> bool:
        """Whether a run failed, or a probe is incomplete."""
        return bool(self.summary["status"].isin(["failed", "incomplete"]).any())

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r}, {len(self.summary)} in the summary)"


def load_results(folder: StrPath) -> Results:
    """Read what `run_study`, `evaluate_model` or `probe` wrote.

    Tables that are damaged, or that a killed command left out of date, are worked out again from the scores.
    """
    folder = Path(folder)
    manifest = read_manifest(folder)
    try:
        return _with_verdicts(read_tables(folder, manifest))
    except Damaged as damage:
        has_scores = (folder / (ITEMS if is_probe(manifest) else "runs")).exists()
        if not has_scores and manifest.get("finished", (folder / "results.csv").exists()):
            raise Damaged(damage.args[0], "Restore it from a copy, or repeat the command that made it.") from None
    return tabulate_folder(folder, manifest)


def run_in_study(path: StrPath) -> tuple[Path, str | None]:
    """The results folder and the run's name for OUT/runs/RUN. Any other path is itself the folder."""
    whole = Path(path).expanduser().resolve()
    if whole.parent.name != "runs" or (whole / MANIFEST).exists():
        return Path(path).expanduser(), None
    if whole.name not in (runs := read_manifest(whole.parents[1]).get("runs", {})):
        raise UsageError(f"there is no run {path}. Choose from: {', '.join(runs)}.")
    return whole.parents[1], whole.name


def is_probe(manifest: Manifest) -> bool:
    return manifest["kind"] == "probe"


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} is not a results folder: it has no manifest.json. Give the --out of a command.")
    manifest = load_manifest(folder)
    if (kind := manifest.get("kind")) not in KINDS:
        raise UsageError(f"{folder} is of the kind '{kind}', which has no scores. Give a study, a test or a probe.")
    return manifest


def read_tables(folder: Path, manifest: Manifest) -> Results:
    """The stored tables. Raises `Damaged` unless they are whole and up to date."""
    checksums = manifest.get("checksums")
    if not manifest.get("finished", True):
        raise Damaged(folder / "results.csv")

    def read(name: str, needs: list[str]) -> pd.DataFrame:
        path = folder / name
        whole = _ends_a_line(path) if checksums is None else has_checksum(path, checksums.get(name))
        if not whole:
            raise Damaged(path)
        return read_table(path, needs=needs)

    summary = read("summary.csv", ["context_length", "status"])
    results = read("results.csv", [axis_of(manifest).name, "n", "exact_match", "ci_low", "ci_high"])
    trained = "training.csv" in checksums if checksums else (folder / "training.csv").exists()
    training = read("training.csv", ["run", "step"]) if trained else pd.DataFrame()
    if checksums is None:
        _count_rows(folder, manifest, results, summary)
    return Results(folder, manifest, results, summary, training, functools.partial(_items, folder, manifest))


def intact_tables(folder: Path, manifest: Manifest) -> list[str]:
    """The names of all its tables, or of none if one is damaged."""
    try:
        read_tables(folder, manifest)
    except Damaged:
        return []
    return [name for name in ("results.csv", "summary.csv", "training.csv") if (folder / name).is_file()]


def tabulate_folder(folder: Path, manifest: Manifest, outcomes: Mapping[str, Outcome] | None = None) -> Results:
    """The tables, from a probe's items or from the runs' outcomes."""
    items = functools.partial(_items, folder, manifest)
    if is_probe(manifest):
        return Results(folder, manifest, *probes.tabulate_probe(manifest, items()), pd.DataFrame(), items)
    outcomes = outcomes or {name: RunFolder.of(folder, name).outcome() for name in manifest["runs"]}
    return Results(folder, manifest, *tabulate_runs(manifest["runs"], outcomes), items)


def write_tables(results: Results, folder: OutputFolder) -> None:
    folder.write("results.csv", as_csv(results.results))
    folder.write("summary.csv", as_csv(results.summary))
    if not results.training.empty:
        folder.write("training.csv", as_csv(results.training))


def in_memory(results: Results) -> Results:
    """The same results, for when their folder is gone."""
    return replace(results, folder=None, _read_items=results.items.copy)


def _with_verdicts(results: Results) -> Results:
    """A probe's summary that has no verdict, or no shape, gets them from its items."""
    summary = results.summary
    if not is_probe(results.manifest) or "shape" in summary:
        return results
    if results.items["status"].isin(probes.SCORED).sum() == summary["scored"].sum():
        return replace(results, summary=probes.tabulate_probe(results.manifest, results.items)[1])
    if "verdict" not in summary:  # so its `holds_to` has no test behind it
        summary = summary.assign(verdict="", holds_to=pd.NA)
    layouts = [curve["layout"] for curve in results.manifest["curves"]]
    return replace(results, summary=summary.assign(layout=layouts, shape="", matters_more=""))


def _items(folder: Path, manifest: Manifest) -> pd.DataFrame:
    if is_probe(manifest):
        if (folder / ITEMS).exists():  # a copy of the tables alone has none
            check_file(folder / ITEMS, manifest)
        return probes.item_table(read_items(folder / ITEMS), [*probes.LABELS, "distance"])
    labels = ["run", "task", "context_length", axis_of(manifest).name]
    tables = []
    for run in (RunFolder.of(folder, name) for name in manifest["runs"]):
        if "scores" in (outcome := run.outcome()):
            check_file(run.items, outcome)
            tables.append(probes.item_table(read_items(run.items), labels))
    tables = [table for table in tables if len(table)]
    return pd.concat(tables, ignore_index=True) if tables else probes.item_table([], labels)


def check_file(path: Path, record: Manifest) -> None:
    """Raises `Damaged` if the record has another checksum for it."""
    expected = record.get("checksums", {}).get(path.name)
    if expected and not has_checksum(path, expected):
        raise Damaged(path)


def _ends_a_line(path: Path) -> bool:
    return path.is_file() and path.read_bytes().rstrip(b"\0").endswith((b"\n", b"\r"))


def _count_rows(folder: Path, manifest: Manifest, results: pd.DataFrame, summary: pd.DataFrame) -> None:
    """A folder without checksums shows a cut table by having fewer rows than its manifest calls for."""
    if is_probe(manifest):
        tested = [curve["distances"] for curve in manifest["curves"]]
    else:
        tested = [axis_of(manifest).tested(run["settings"]) for run in manifest["runs"].values()]
    if len(summary) != len(tested):
        raise Damaged(folder / "summary.csv")
    done = [points for points, status in zip(tested, summary["status"], strict=True) if status == "done"]
    if len(results) < sum(len(band_points(points)) for points in done):
        raise Damaged(folder / "results.csv")
