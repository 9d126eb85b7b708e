"""What a report says, apart from how a page or a terminal shows it."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from .excerpts import Excerpt, Part


@dataclass(frozen=True)
class Grid:
    """A table that sums up the runs."""

    title: str
    rows: list[dict[str, str]]
    note: str
    long: bool = False  # shown last, and not in a terminal


@dataclass(frozen=True)
class Failures:
    """Some of one curve's wrong answers."""

    title: str
    total: int
    excerpts: list[Excerpt]


@dataclass(frozen=True)
class Content:
    verdicts: list[tuple[str, str]]  # a label, and its sentence
    table: list[dict[str, str]]  # formatted cells, by heading
    notes: list[str] = field(default_factory=list)  # how to read it
    grids: list[Grid] = field(default_factory=list)
    command: str | None = None  # what to run next
    caveats: list[str] = field(default_factory=list)  # those of the notes that a terminal shows too
    mistakes: list[tuple[str, str]] = field(default_factory=list)  # a label, and the kinds of its wrong answers
    failures: list[Failures] = field(default_factory=list)
    samples: list[tuple[str, list[Part]]] = field(default_factory=list)  # how a file was read, and one record of it
    conclusion: list[tuple[str, str]] = field(default_factory=list)  # what to lead with; by default the verdicts
    purpose: str = "To test a model there"  # of the command
    hint: str | None = None  # a further step, for which there is no whole command


def number(value: Any, digits: int = 2) -> str:
    return "" if pd.isna(value) else f"{value:.{digits}f}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def describe_price(prompt_tokens: float, new_tokens: float, price: tuple[float, float]) -> str:
    """`price` is that of a million tokens of each kind."""
    cost = (prompt_tokens * price[0] + new_tokens * price[1]) / 1e6
    return f"{cost:,.2f}" if cost >= 1 else f"{cost:.4f}"


def without_constant(table: list[dict[str, str]], headings: list[str]) -> list[dict[str, str]]:
    """Leave out those of `headings` that say the same in every row."""
    dull = {heading for heading in headings if len({row.get(heading) for row in table}) == 1}
    return [{heading: cell for heading, cell in row.items() if heading not in dull} for row in table]
