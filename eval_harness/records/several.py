"""Rows that hold several questions about one context, as two lists that pair up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import UsageError
from .cells import as_list, first_of, follow, unpacked
from .columns import Columns, plain_name

_QUESTIONS = ("question", "query", "questions", "instructions", "queries")
_ANSWERS = ("answers", "outputs", "responses", "answer")
_TEXT_KEYS = ("input_text", "question", "answer")  # of an entry that is a mapping


def each_question(cells: Mapping[str, Any], columns: Columns) -> list[tuple[Mapping[str, Any], Columns]]:
    """Give the cells of each record in the row, and the names to read them by."""
    asked, questions = _listed(cells, columns.question, _QUESTIONS)
    answered, answers = _listed(cells, columns.answer, _ANSWERS) if questions else ("", [])
    if not questions or (not answers and plain_name(asked) in ("question", "query")):
        return [(cells, columns)]
    if len(questions) == 1 and answers:
        answers = [answers]  # which are all right
    if len(questions) != len(answers):
        problem = f"{asked!r} lists {len(questions)} questions, and the row has {len(answers)} answers"
        raise UsageError(f"{problem}. Give each question one answer, or one list of them.")
    shared = {name: cell for name, cell in cells.items() if name not in (asked, answered)}
    if "input" in shared and "context" not in shared and not columns.context:
        shared["context"] = shared.pop("input")
    plain = replace(columns, question=None, answer=None)
    own = [{"question": question, "answer": answer} for question, answer in zip(questions, answers, strict=True)]
    for name, cell in shared.items():
        is_placing = plain_name(name).startswith(("evidence", "answer_start")) or name == columns.evidence
        if is_placing and len(own) > 1 and isinstance(entries := unpacked(cell), list) and len(entries) == len(own):
            own = [each | {name: entry} for each, entry in zip(own, entries, strict=True)]
    return [(shared | each, plain) for each in own]


def _listed(cells: Mapping[str, Any], given: str | None, usual: Sequence[str]) -> tuple[str, list[Any]]:
    """Find the column, and give its entries if it holds a list."""
    names = {plain_name(name): name for name in cells}
    column, *keys = given.split(".") if given else [first_of({name: name for name in names}, usual) or ""]
    if (name := names.get(plain_name(column))) is None:
        return "", []
    entries = follow(unpacked(cells[name]), keys)
    if isinstance(entries, Mapping) and any(isinstance(each, list) for each in entries.values()):
        entries = as_list(entries)
    if not isinstance(entries, list):
        return name, []
    return name, list(map(_without_wrapping, entries))


def _without_wrapping(entry: Any) -> Any:
    """Any other mapping is left whole, since an answer may say where it lies."""
    is_wrapped = isinstance(entry, Mapping) and entry.keys() & {*_TEXT_KEYS, "turn_id"}
    return first_of(entry, _TEXT_KEYS) if is_wrapped else entry
