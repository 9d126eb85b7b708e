"""Whether B is better or worse than A on the same items."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.comparison import comparison_table, overall
from ..analysis.gate import check_max_drop, dropped_points
from ..analysis.ladder import loss_changes
from ..analysis.pairing import pair_curves, pool_seeds
from ..folders.comparison import Comparison, ComparisonManifest
from ..folders.kind import ResultFolder, load_results
from ..folders.scores import run_in_study
from ..progress import progress_bars
from ..report.comparison import gate_failures
from ..storage.atomic import StrPath
from ..storage.folder import MANIFEST, output_folder
from ..storage.json_files import short_hash

Folder = StrPath | ResultFolder[Any]


def compare(a: Folder, b: Folder, *, max_drop: float | None = None, out: StrPath | None = None) -> Comparison:
    """Pair the items of any two folders with the same examples, and give B's exact match minus A's.

    Args:
        a: A results folder, one run's folder (`OUT/runs/RUN`), one variant or model of a folder (`OUT:NAME`), or
            `Results`. The seeds of a variant are pooled.
        b: The same. A probe may differ from A in its wording, filler, prompt or server, and the `notes` say in what.
        max_drop: `gate` is then `pass` only if a larger drop is ruled out at every distance of every curve of A.
        out: Where to write the table and the report. By default nothing is written. A comparison replaces only an
            earlier one of the same folders.
    """
    check_max_drop(max_drop)
    first, second = _Side(a, "A"), _Side(b, "B")
    pairs = pair_curves(pool_seeds(first.curves), pool_seeds(second.curves))
    gate: dict[str, Any] = {"max_drop": max_drop, "gate_failures": [], "failed_points": []}
    if max_drop is not None:  # a gate is of each model as it is
        gated = first.curves, pair_curves(first.curves, second.curves), max_drop
        gate |= {"gate_failures": gate_failures(*gated), "failed_points": dropped_points(*gated)}
    names = [first.name, second.name] if first.name != second.name else ["A", "B"]
    pairs = [  # where both have one name, their folders tell them apart
        replace(pair, a=f"{names[0]}: {pair.a}", b=f"{names[1]}: {pair.b}") if pair.a == pair.b else pair
        for pair in pairs
    ]
    table, notes = comparison_table(pairs), list(dict.fromkeys(note for pair in pairs for note in pair.notes))
    compared = [subject for pair in pairs for subject in (tuple(pair.labels.values()), pair.b_subject)]
    for side in (first, second):
        if left_out := [curve.subject for curve in side.curves if curve.subject not in compared]:
            notes.append(f"Only {side.letter} has {', '.join(map(str, left_out[0]))}, so that is left out.")

    name, places = f"{second.name} against {first.name}", short_hash([str(first.path), str(second.path)], 16)
    with progress_bars(True) as bars, output_folder(out, ComparisonManifest) as folder, folder.locked(bars.say):
        if folder.is_ours and folder.manifest.folders_sha256 != places:
            raise folder.holds_another(folder.manifest.name)
        folder.begin(name=name, folders_sha256=places, notes=notes, **gate)
        return Comparison(folder.path, folder.manifest, table, overall(table), losses=loss_changes(pairs)).publish(
            folder
        )


class _Side:
    def __init__(self, given: Folder, letter: str) -> None:
        self.letter, run = letter, None
        if isinstance(given, ResultFolder):
            results, self.path = given, given.folder and given.folder.resolve()
        else:
            folder, run = _variant_in_study(given) or run_in_study(given)
            results, self.path = load_results(folder), Path(given).expanduser().resolve()
        self.name = results.folder.resolve().name if results.folder else letter
        self.curves = results.curves(run)


def _variant_in_study(given: StrPath) -> tuple[Path, str] | None:
    """Read `OUT:NAME`. Either part may have a colon of its own."""
    text = os.fspath(given)
    for colon in () if Path(text).expanduser().exists() else re.finditer(":", text):
        if ((folder := Path(text[: colon.start()]).expanduser()) / MANIFEST).is_file():
            return folder, text[colon.end() :]
    return None
