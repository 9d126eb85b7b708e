"""Whether B is better or worse than A on the same items."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ..errors import UsageError
from ..metrics.comparison import comparison_table, overall
from ..metrics.pairing import Scored, pair_curves, probe_curves, run_curves
from ..progress import progress_bars
from ..report.comparison import TABLE, comparison_content, comparison_figures
from ..report.content import Content
from ..report.gate import gate_failures
from ..report.page import write_page
from ..results import Results, is_probe, load_results, run_in_study
from ..storage.atomic import StrPath
from ..storage.folder import OutputFolder, package_versions
from ..storage.tables import as_csv


@dataclass(frozen=True, repr=False)
class Comparison:
    folder: Path | None  # None where nothing was written
    table: pd.DataFrame  # compare.csv: a row per curve and distance, and one with no distance for each whole curve
    summary: pd.DataFrame  # those last rows, with `verdict`: better, worse or no detectable difference
    notes: list[str]  # how the items were paired, where that needs saying
    gate_failures: list[str]  # where a drop of more than `max_drop` is not ruled out, and what would settle it

    @property
    def failed(self) -> bool:
        return bool(self.gate_failures)

    def __repr__(self) -> str:
        return f"Comparison({str(self.folder)!r}, {', '.join(self.summary['verdict'])})"


def compare(
    a: StrPath | Results, b: StrPath | Results, *, max_drop: float | None = None, out: StrPath | None = None
) -> Comparison:
    """Pair the items of two probes, studies or tests, and give B's exact match minus A's.

    Args:
        a: A results folder, one run's folder (`OUT/runs/RUN`), or `Results`.
        b: The same, on the same rows.
        max_drop: `failed` is then true unless a larger drop is ruled out at every distance of every curve of A.
        out: Where to write the table and the report. By default nothing is written.
    """
    if max_drop is not None and not 0 <= max_drop < 1:
        raise UsageError(f"--max-drop {max_drop:g}: must be at least 0 and below 1, such as 0.05.")
    sides = [_Side(a, "A"), _Side(b, "B")]
    if len({is_probe(side.results.manifest) for side in sides}) > 1:
        raise UsageError("one side is a probe and the other a study, which have no rows in common.")
    pairs = pair_curves(*(side.curves for side in sides))
    failures = [] if max_drop is None else gate_failures(sides[0].curves, pairs, max_drop)
    folders = [side.name for side in sides] if sides[0].name != sides[1].name else ["A", "B"]
    pairs = [  # where both have one name, their folders tell them apart
        replace(pair, a=f"{folders[0]}: {pair.a}", b=f"{folders[1]}: {pair.b}") if pair.a == pair.b else pair
        for pair in pairs
    ]
    table, notes = comparison_table(pairs), list(dict.fromkeys(note for pair in pairs for note in pair.notes))
    compared = [pair.labels for pair in pairs]
    for side in sides:
        if left_out := [curve.labels for curve in side.curves if curve.labels not in compared]:
            notes.append(f"Only {side.letter} has {', '.join(map(str, left_out[0].values()))}, so that is left out.")

    folder = None
    if out is not None:
        content = comparison_content(table, notes, max_drop, failures)
        folder = _save(OutputFolder(Path(out).expanduser(), "comparison"), sides, table, content)
    return Comparison(folder, table, overall(table), notes, failures)


class _Side:
    def __init__(self, given: StrPath | Results, letter: str) -> None:
        self.letter, run = letter, None
        if isinstance(given, Results):
            self.results, self.path = given, given.folder
        else:
            folder, run = run_in_study(given)
            self.results, self.path = load_results(folder), Path(given).expanduser().resolve()
        self.name = self.results.folder.resolve().name if self.results.folder else letter
        self.curves = self._curves(run)

    def _curves(self, run: str | None) -> list[Scored]:
        """A gate must not pass on a part of the work."""
        manifest, summary, what = self.results.manifest, self.results.summary, self.path or self.letter
        if run is not None:
            summary = summary[summary["run"] == run]
        if (summary["status"] != "done").any():
            raise UsageError(f"{what} is not finished. Repeat the command that made it.")
        curves = (probe_curves if is_probe(manifest) else run_curves)(manifest, self.results.items)
        curves = [curve for curve in curves if run in (None, curve.name)]
        if len(curves) < len(summary):
            remedy = (
                "Repeat the probe" if is_probe(manifest) else "Test its models with `distgen eval`, which keeps them"
            )
            raise UsageError(f"{what} holds totals, but not the items that a comparison needs. {remedy}.")
        return curves


def _save(folder: OutputFolder, sides: list[_Side], table: pd.DataFrame, content: Content) -> Path:
    """A comparison replaces only an earlier one of the same folders."""
    places = [str(side.path and side.path.resolve()) for side in sides]
    manifest = {"name": f"{sides[1].name} against {sides[0].name}"}
    manifest["folders_sha256"] = hashlib.sha256(repr(places).encode()).hexdigest()[:16]
    with progress_bars(True) as bars, folder.locked(bars.say):
        if folder.manifest and folder.manifest["folders_sha256"] != manifest["folders_sha256"]:
            raise UsageError(
                f"{folder.path} holds another comparison ({folder.manifest['name']}). Choose another --out."
            )
        folder.begin(manifest)
        folder.write(TABLE, as_csv(table))
        pictures = comparison_figures(table, with_scores=True)
        write_page(folder, manifest["name"], content, pictures, [])
        folder.finish({"versions": package_versions()})
    return folder.path
