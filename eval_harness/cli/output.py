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
    from ..commands.dry_run import StudyCost
    from ..commands.probe_cost import ProbeCost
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


def print_cost(study: "StudyCost") -> None:
    rows = [
        {
            "variant": cost.label,
            "runs": str(cost.runs),
            "trainings": str(cost.trainings),
            "ms a step": f"{1000 * cost.step:,.0f}" + ("*" if cost.scaled else ""),
            "time": duration(cost.seconds),
        }
        for cost in study.costs
    ]
    if rows:
        _print_table(rows)
    if any(cost.scaled for cost in study.costs):
        say("* timed on fewer rows, and scaled up")
    runs = sum(cost.runs for cost in study.costs)
    where = f"on {study.device}, {study.jobs} at a time"
    say(f"{study.name}: {runs} runs take about {duration(study.seconds)} {where}, uncompiled. Nothing was written.")


def print_probe_cost(cost: "ProbeCost") -> None:
    say(f"One prompt:\n{cost.sample}\n")
    what = f"requests on the {cost.backend} route" if cost.new_tokens else "rows"
    counted = f", as {cost.stand_in} counts them" if cost.stand_in else ""
    say(f"{cost.rows:,} {what}, with {cost.prompt_tokens:,} prompt tokens{counted}.")
    say(f"The distances are {', '.join(map(str, cost.distances))}.")
    if cost.new_tokens:
        say(f"The requests generate at most {cost.new_tokens:,} tokens, and more if the model thinks.")
    if cost.price is not None:
        amount = f"{cost.price:,.2f}" if cost.price >= 1 else f"{cost.price:.4f}"
        say(f"At your price that costs {amount}, before any thinking or discount for cached tokens.")
    for sentence in cost.memory:
        say(sentence)
    say("Nothing was sent or written.")


def duration(seconds: float) -> str:
    for unit, size in {"days": 86_400, "hours": 3600, "minutes": 60}.items():
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} seconds"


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
