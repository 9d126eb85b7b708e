"""Drawing a report again, or one of several folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import Damaged, UsageError
from ..metrics.axes import axis_of
from ..progress import progress_bars
from ..report.page import draw_report
from ..results import Results, intact_tables, is_probe, load_results, read_tables, write_tables
from ..storage.atomic import StrPath
from ..storage.folder import MANIFEST, OutputFolder, load_manifest


def write_report(folders: StrPath | Results | Sequence[StrPath | Results], *, out: StrPath | None = None) -> Path:
    """Draw the report of a results folder again, or compare several in `out`. Returns the page's path."""
    given = [folders] if isinstance(folders, str | os.PathLike | Results) else folders
    loaded = [each if isinstance(each, Results) else load_results(each) for each in given]
    if not loaded:
        raise UsageError("name at least one results folder.")
    if len({is_probe(each.manifest) for each in loaded}) > 1:
        raise UsageError("probes and studies measure different things, and cannot share a report. Draw one of each.")
    if len({axis_of(each.manifest) for each in loaded}) > 1:
        raise UsageError("these studies have different kinds of tasks, and cannot share a report. Draw one of each.")
    own = loaded[0].folder if len(loaded) == 1 else None
    target = own if out is None else Path(out).expanduser()
    if target is None:
        raise UsageError("say where this report should go, with --out DIR.")
    if own and target.exists() and own.samefile(target):
        _redraw(loaded[0], OutputFolder(target, loaded[0].manifest["kind"]))
    else:
        _draw_apart(loaded, OutputFolder(target, "report"))
    return target / "report.html"


def _draw_apart(loaded: list[Results], folder: OutputFolder) -> None:
    if (folder.path / MANIFEST).exists() and load_manifest(folder.path).get("kind") != folder.kind:
        raise UsageError(f"{folder.path} holds results with a report of their own. Choose another --out.")
    with progress_bars(True) as bars, folder.locked(bars.say):
        folder.begin({})
        draw_report(loaded, folder)
        folder.finish({})


def _redraw(results: Results, folder: OutputFolder) -> None:
    """In its own folder, where damaged tables are written again too. An unfinished command's are left for it."""
    with progress_bars(True) as bars, folder.locked(bars.say):
        if folder.manifest != results.manifest:  # another command has written since they were read
            results = load_results(folder.path)
        if "checksums" not in folder.manifest:
            folder.note({}, intact_tables(folder.path, folder.manifest))
        if folder.manifest.get("finished", True):
            try:
                read_tables(folder.path, folder.manifest)
            except Damaged as damage:
                bars.say(f"{damage.args[0]} is damaged, so the tables are made again from the scores.")
                write_tables(results, folder)
        draw_report([results], folder)
