"""Drawing a report again, or one of several folders."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..folders.kind import ResultFolder, load_results
from ..progress import progress_bars
from ..storage.atomic import StrPath
from ..storage.folder import OutputFolder
from ..storage.manifests import Manifest

Folder = StrPath | ResultFolder[Any]


class ReportManifest(Manifest):
    """Of a folder that holds only a report of others."""

    kind: str = "report"


def write_report(folders: Folder | Sequence[Folder], *, out: StrPath | None = None) -> Path:
    """Draw the report of a results folder again, or compare several in `out`. Returns the page's path."""
    given = [folders] if isinstance(folders, str | os.PathLike | ResultFolder) else folders
    if not given:
        raise UsageError("name at least one results folder.")
    first, *others = (each if isinstance(each, ResultFolder) else load_results(each) for each in given)
    if unlike := [each for each in others if each.subject() != first.subject()]:
        raise UsageError(f"{first.subject()} and {unlike[0].subject()} cannot share a report. Draw one of each.")
    own = None if others else first.folder
    target = own if out is None else Path(out).expanduser()
    if target is None:
        raise UsageError("say where this report should go, with --out DIR.")

    is_own = own is not None and target.exists() and own.samefile(target)
    folder = OutputFolder(target, first.Manifest if is_own else ReportManifest)
    with progress_bars(True) as bars, folder.locked(bars.say):
        if is_own:
            is_current = folder.manifest == first.meta  # or else another command has written since
            current = first if is_current else load_results(target)
            current.mend(folder, bars.say)
            current.draw(folder)
        else:
            folder.begin()
            first.draw(folder, *others)
            folder.finish()
    return target / "report.html"
