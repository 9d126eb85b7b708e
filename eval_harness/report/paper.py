"""A report's tables and its summary as LaTeX and as Markdown, in which a user's text stays text."""

import re
from collections.abc import Callable

import pandas as pd

from .content import Content, Grid

MOST_LINES = 20  # of each part of a summary
_NAMING_COLUMNS = ["variant", "baseline", "model"]
_LATEX = {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\\": r"\textbackslash{}"}
_LATEX |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def table_files(content: Content, renamed: Callable[[str], str]) -> dict[str, str]:
    """Give each table's two files, by their names."""
    files: dict[str, str] = {}
    for grid in (*content.grids, Grid("Summary", content.table, "")):
        if grid.rows:
            name = re.sub(r"[^a-z0-9]+", "-", grid.title.lower()).strip("-")[:60]
            name += f"-{len(files) // 2}" if f"{name}.tex" in files else ""
            table = pd.DataFrame(grid.rows).fillna("")
            naming = table.columns.intersection(_NAMING_COLUMNS)
            table[naming] = table[naming].map(renamed)
            files |= {f"{name}.tex": as_latex(table, grid.note), f"{name}.md": as_markdown(table, grid.note)}
    return files


def short_summary(title: str, content: Content) -> str:
    """Give the conclusion, the main table and the caveats, as a comment on a pull request would have them."""
    findings = content.conclusion or content.verdicts
    bullets = [f"- **{_in_markdown(label)}**: {_in_markdown(words.rstrip('.'))}." for label, words in findings]
    parts = [f"## {_in_markdown(title)}", "\n".join(bullets[:MOST_LINES])]
    if content.table:
        parts.append(as_markdown(pd.DataFrame(content.table[:MOST_LINES]).fillna(""), "").rstrip())
    parts += map(_in_markdown, content.caveats[:MOST_LINES])
    if max(len(bullets), len(content.table), len(content.caveats)) > MOST_LINES:
        parts.append("This is cut short, and report.html has the rest.")
    return "\n\n".join(parts) + "\n"


def as_latex(table: pd.DataFrame, note: str) -> str:
    """A `tabular` for the booktabs package, to go inside a table of your own. The note is a comment."""
    heading, *rows = (" & ".join(map(_in_latex, row)) + r" \\" for row in [table.columns, *table.to_numpy()])
    opening = [f"% {' '.join(note.split())}"] if note else []
    opening += [rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}", r"\toprule", heading, r"\midrule"]
    return "\n".join([*opening, *rows, r"\bottomrule", r"\end{tabular}", ""])


def as_markdown(table: pd.DataFrame, note: str) -> str:
    heading, *rows = (f"| {' | '.join(map(_in_markdown, row))} |" for row in [table.columns, *table.to_numpy()])
    closing = ["", _in_markdown(note)] if note else []
    return "\n".join([heading, "|---|" + "--:|" * (table.shape[1] - 1), *rows, *closing, ""])


def _in_latex(cell: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in " ".join(cell.split()))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


def _in_markdown(cell: str) -> str:
    escaped = re.sub(r"([\\`*\[\]|#~$!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(cell.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
