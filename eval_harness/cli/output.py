"""What the commands print when they end."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..terminal import inert

if TYPE_CHECKING:
    from ..commands.dry_run import Estimate
    from ..folders.kind import ResultFolder

_STYLES = {"source": "bold green", "decoy": "bold red", "query": "bold blue"}


def console() -> Console:
    """It reads no markup, and prints in one process of a launch. A log file gets lines of any length."""
    printer = Console(markup=False, highlight=False, emoji=False, quiet=os.environ.get("RANK", "0") != "0")
    if not printer.is_terminal:
        printer.width = 200
    return printer


def say(line: str) -> None:
    console().print(inert(line), soft_wrap=True)


def marked_text(parts: Iterable[tuple[str, str]]) -> Text:
    """Each part that has a role stands between tags, which a log file keeps too."""
    text = Text()
    for part, role in parts:
        if role in _STYLES:
            body = part.lstrip()
            text.append(inert(part.removesuffix(body)))
            text.append(f"<{role}>{inert(body)}</{role}>", _STYLES[role])
        else:
            text.append(inert(part), "dim" if role else "")
    return text


def print_results(results: "ResultFolder[Any]") -> None:
    content, folder = results.content(), results.folder
    for heading, parts in content.samples:
        console().print(f"\n{inert(heading)}", marked_text(parts), sep="\n", soft_wrap=True)
    _print_table(content.table)
    for label, sentence in content.verdicts + content.mistakes:
        say(f"{label}: {sentence.rstrip('.')}.")
    for caveat in content.caveats:
        say(caveat)
    for grid in [grid for grid in content.grids if not grid.long][:1]:
        say(f"\n{grid.title}")
        _print_table(grid.rows)
        say(grid.note)
    for label, sentence in content.conclusion:
        if (label, sentence) not in content.verdicts:
            say(f"\n{label}: {sentence.rstrip('.')}.")
    if content.command:
        command = re.sub(r"(?<= )DIR\b", lambda _: shlex.quote(str(folder)), content.command)
        say(f"\n{content.purpose}:\n{command}")
    say(f"\nReport: {folder}/report.html")


def print_estimate(estimate: "Estimate") -> None:
    if estimate.table:
        _print_table(estimate.table)
    for sentence in estimate.sentences:
        say(sentence)


def _print_table(rows: list[dict[str, str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for number, heading in enumerate(rows[0]):
        table.add_column(inert(heading), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(inert, row.values()))
    console().print(table)


def print_list(title: str, rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, show_header=False)
    for row in rows:
        table.add_row(*map(inert, row))
    console().print(title, style="bold")
    console().print(table, "")
