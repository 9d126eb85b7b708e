"""What the commands print when they end."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..report.names import ShortNames
from ..terminal import WIDTH, inert, wrapped

if TYPE_CHECKING:
    from ..commands.dry_run import Estimate
    from ..folders.kind import ResultFolder

PROMPT_MARGIN = 1000  # characters that a dry run shows of each end of a long prompt
MOST_ROWS = 16  # of a table of results, so that the verdict above it stays near
COLUMN_GAP = 2  # characters
MOST_NAMING_COLUMNS = 4  # of a table, such as the model, the probe, the context length and the condition
_STYLES = {"source": "bold green", "decoy": "bold red", "query": "bold blue"}


def console() -> Console:
    """It reads no markup, and prints in one process of a launch."""
    printer = Console(markup=False, highlight=False, emoji=False, quiet=os.environ.get("RANK", "0") != "0")
    printer.width = min(printer.width, WIDTH) if printer.is_terminal else WIDTH
    return printer


def say(text: str, *, wrap: bool = True) -> None:
    """A command or a path is not wrapped, so that it can be copied."""
    printer = console()
    printer.print(wrapped(inert(text), printer.width) if wrap else inert(text), soft_wrap=True)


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


def conclude(results: "ResultFolder[Any]", as_json: bool, *paths: str) -> None:
    """Print the results and any lines that name more `paths`, and exit with 1 if they have failed."""
    if as_json:
        _print_json(results.as_json())
    else:
        print_results(results)
        for line in paths:
            say(line, wrap=False)
    raise typer.Exit(int(results.failed))


def print_results(results: "ResultFolder[Any]") -> None:
    content, folder = results.content(), results.folder
    names = ShortNames(results.model_names())
    for line in names.legend:
        say(line)
    conclusion = content.conclusion or content.verdicts

    def say_findings(findings: Iterable[tuple[str, str]]) -> None:
        for label, sentence in findings:
            say(f"{names.in_label(label)}: {names.in_sentence(sentence).rstrip('.')}.")

    def print_rows(rows: list[dict[str, str]]) -> None:
        _print_table([{heading: names.in_label(cell) for heading, cell in row.items()} for row in rows[:MOST_ROWS]])
        if len(rows) > MOST_ROWS:
            say(f"Those are the first {MOST_ROWS} of {len(rows):,} rows, and the report has them all.")

    say_findings(conclusion)
    for heading, parts in content.samples:
        console().print(f"\n{inert(heading)}", marked_text(parts), sep="\n", soft_wrap=True)
    print_rows(content.table)
    say_findings(each for each in content.verdicts + content.mistakes if each not in conclusion)
    for caveat in content.caveats:
        say(names.in_sentence(caveat))
    for grid in [grid for grid in content.grids if not grid.long][:1]:
        say(f"\n{names.in_label(grid.title)}")
        print_rows(grid.rows)
        say(grid.note)
    if content.command:
        say(f"\n{content.purpose}:")
        say(re.sub(r"(?<= )DIR\b", lambda _: shlex.quote(str(folder)), content.command), wrap=False)
    if content.hint:
        say(content.hint)
    say(f"\nReport: {folder}/report.html", wrap=False)


def print_estimate(estimate: "Estimate", *, as_json: bool = False) -> None:
    if as_json:
        _print_json({"kind": "dry_run", "conclusion": estimate.sentences} | estimate.numbers)
        return
    if prompt := estimate.prompt:
        if len(prompt) > 3 * PROMPT_MARGIN:
            left_out = f" [{len(prompt) - 2 * PROMPT_MARGIN:,} characters] "
            prompt = prompt[:PROMPT_MARGIN] + left_out + prompt[-PROMPT_MARGIN:]
        say(f"One prompt:\n{prompt}\n")
    if estimate.table:
        _print_table(estimate.table)
    for sentence in estimate.sentences:
        say(sentence)


def _print_json(found: dict[str, Any]) -> None:
    console().out(json.dumps(found, allow_nan=False), highlight=False)


def _print_table(rows: list[dict[str, str]]) -> None:
    printer = console()
    for headings in _fitting_parts(rows, printer.width):
        table = Table(box=None, pad_edge=False, header_style="bold")
        for heading in headings:
            has_numbers = any(re.match(r"[-+]?\d", row.get(heading, "")) for row in rows)
            table.add_column(inert(heading), justify="right" if has_numbers else "left", overflow="fold")
        for row in rows:
            table.add_row(*(inert(row.get(heading, "")) for heading in headings))
        printer.print("", table)
    printer.print()


def _fitting_parts(rows: list[dict[str, str]], width: int) -> Iterator[list[str]]:
    """Divide the columns that say anything among tables that fit. Each starts with those that name the rows."""

    def characters(headings: list[str]) -> int:
        widths = (max(cell_len(each), *(cell_len(row.get(each, "")) for row in rows)) for each in headings)
        return sum(widths) + COLUMN_GAP * (len(headings) - 1)

    def tell_rows_apart(headings: list[str]) -> bool:
        return len({tuple(map(row.get, headings)) for row in rows}) == len(rows)

    filled = [heading for heading in rows[0] if any(row.get(heading) for row in rows)]
    count = next((count for count in range(1, MOST_NAMING_COLUMNS + 1) if tell_rows_apart(filled[:count])), 1)
    part = naming = filled[:count]
    for heading in filled[count:]:
        if part != naming and characters([*part, heading]) > width:
            yield part
            part = naming
        part = [*part, heading]
    yield part


def print_list(title: str, rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, show_header=False)
    for row in rows:
        table.add_row(*map(inert, row))
    console().print(title, style="bold")
    console().print(table, "")
