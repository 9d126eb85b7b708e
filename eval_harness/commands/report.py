"""Drawing a report again, or one of several folders."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..folders.kind import ResultFolder, load_results
from ..progress import progress_bars
from ..report.paper import table_files
from ..report.style import Medium, drawing_for
from ..storage.atomic import StrPath
from ..storage.folder import OutputFolder
from ..storage.manifests import Manifest

FORMATS, PAPER, COLUMN_WIDTH = ("html", "pdf", "svg"), "paper", 3.25
Folder = StrPath | ResultFolder[Any]


class ReportManifest(Manifest):
    """Of a folder that holds only a report of others."""

    kind: str = "report"


def write_report(
    folders: Folder | Sequence[Folder],
    *,
    out: StrPath | None = None,
    format: str = "html",
    lines: Sequence[str] = (),
    width: float | None = None,
    rename: Mapping[str, str] | None = None,
    no_title: bool = False,
) -> Path:
    """Draw the report of a results folder again, or one of several folders.

    Args:
        folders: Results folders, or `Results`.
        out: Where to write. By default in the one folder.
        format: With `pdf` or `svg`, `paper/` gets the figures in it, and the tables in LaTeX and Markdown.
        lines: The variants or models that those figures show. By default all, with a panel each if they would hide
            each other. Tables always have all.
        width: Of those figures, in inches. By default 3.25, which is one column of two.
        rename: What those figures and tables call a variant or a model, by its own name.
        no_title: Whether those figures leave out their title. Several panels still have one each.

    Returns:
        The page, or the folder `paper`.
    """
    if format not in FORMATS:
        raise UsageError(f"--format {format}: choose from {', '.join(FORMATS)}.")
    if format == "html" and (lines or rename or no_title or width is not None):
        raise UsageError(
            "--lines, --width, --rename and --no-title apply to a paper's figures. Add --format pdf or svg."
        )
    if width is not None and not 2 <= width <= 20:
        raise UsageError(f"--width {width:g}: must be from 2 to 20 inches.")
    given = [folders] if isinstance(folders, str | os.PathLike | ResultFolder) else folders
    if not given:
        raise UsageError("name at least one results folder.")
    first, *others = (each if isinstance(each, ResultFolder) else load_results(each) for each in given)
    if unlike := [each for each in others if each.subject() != first.subject()]:
        raise UsageError(f"{first.subject()} and {unlike[0].subject()} cannot share a report. Draw one of each.")
    known = [name for each in (first, *others) for name in each.line_names()]
    choices = f"Choose from: {', '.join(known)}" if known else "This kind of folder has no choice of lines"
    for flag, names in {"--lines": lines, "--rename": rename or {}}.items():
        if unknown := [name for name in names if name not in known]:
            raise UsageError(f"{flag} {unknown[0]}: there is no such line. {choices}.")
    own = None if others else first.folder
    target = own if out is None else Path(out).expanduser()
    if target is None:
        raise UsageError("say where this report should go, with --out DIR.")

    is_own = own is not None and target.exists() and own.samefile(target)
    folder = OutputFolder(target, first.Manifest if is_own else ReportManifest, only_redrawn=True)
    with progress_bars(True) as bars, folder.locked(bars.say):
        if is_own:
            is_current = folder.manifest == first.meta  # or else another command has written since
            current = first if is_current else load_results(target)
            current.mend(folder, bars.say)
            first = current
        else:
            folder.begin()
        if format == "html":
            first.draw(folder, *others)
        else:
            inches = width or COLUMN_WIDTH
            medium = Medium(format, inches, names=rename or {}, has_title=not no_title, has_chosen_lines=bool(lines))
            _write_for_a_paper([first, *others], folder, medium, lines)
        if not is_own:
            folder.finish()
    return target / ("report.html" if format == "html" else PAPER)


def _write_for_a_paper(
    results: list[ResultFolder[Any]], folder: OutputFolder[Any], medium: Medium, lines: Sequence[str]
) -> None:
    shown = [each.with_lines(lines) if lines else each for each in results]
    shown = [each for each in shown if len(each.summary) or (each.rivals and not results[1:])]
    with drawing_for(medium):
        pictures = shown[0].figures(*shown[1:])
    for picture in pictures:
        ending = "png" if picture.image.startswith(b"\x89PNG") else medium.format  # an inspection stores one
        folder.write(f"{PAPER}/{picture.name}.{ending}", picture.image)
    for name, text in table_files(results[0].content(*results[1:]), medium.renamed).items():
        folder.write(f"{PAPER}/{name}", text)
