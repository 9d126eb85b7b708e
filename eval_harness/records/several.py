"""Rows that hold several questions about one context, as two lists that pair up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import UsageError
from .cells import first_of, follow, unpacked
from .columns import Columns, plain_name

_QUESTIONS = ("questions", "instructions", "queries", "question")
_ANSWERS = ("answers", "outputs", "responses", "answer")
_TEXT_KEYS = ("input_text", "question", "answer")  # of an entry that is a mapping


def each_question(cells: Mapping[str, Any], columns: Columns) -> list[tuple[Mapping[str, Any], Columns]]:
    """Give the cells of each record in the row, and the names to read them by."""
    asked, questions = _listed(cells, columns.question, _QUESTIONS)
    answered, answers = _listed(cells, columns.answer, _ANSWERS) if questions else ("", [])
    if not questions or not answers:
        return [(cells, columns)]
    if len(questions) == 1:
        answers = [answers]  # which are all right
    if len(questions) != len(answers):
        problem = f"{asked!r} lists {len(questions)} questions, and {answered!r} lists {len(answers)} answers"
        raise UsageError(f"{problem}. Give each question one answer, or one list of them.")
    shared = {name: cell for name, cell in cells.items() if name not in (asked, answered)}
    if "input" in shared and "context" not in shared and not columns.context:
        shared["context"] = shared.pop("input")
    plain = replace(columns, question=None, answer=None)
    return [(shared | {"question": q, "answer": a}, plain) for q, a in zip(questions, answers, strict=True)]


def _listed(cells: Mapping[str, Any], given: str | None, usual: Sequence[str]) -> tuple[str, list[Any]]:
    """Find the column, and give its entries if it holds a list."""
    names = {plain_name(name): name for name in cells}
    column, *keys = given.split(".") if given else [first_of({name: name for name in names}, usual) or ""]
    if (name := names.get(plain_name(column))) is None:
        return "", []
    entries = follow(unpacked(cells[name]), keys)
    if not isinstance(entries, list):
        return name, []
    return name, [(first_of(each, _TEXT_KEYS) or each) if isinstance(each, Mapping) else each for each in entries]
