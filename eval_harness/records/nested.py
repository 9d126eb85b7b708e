"""JSON and JSON Lines. Python's parser reads them, since pandas and datasets would turn 1.50 into 1.5."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from ..errors import UsageError
from .cells import Number
from .columns import Columns
from .record import Row
from .text import MAX_LINE, TextFile

MAX_JSON = 2**28  # characters in a file that has to be parsed whole
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)


def read_json(file: TextFile, columns: Columns) -> Iterator[Row]:
    if not _is_by_line(file):
        if file.characters > MAX_JSON:
            raise UsageError(f"{file.name} is past the limit of {MAX_JSON:,} characters for JSON. Save it as JSONL.")
        with file.open() as text:
            records = list(flattened(_without_ids(_parse(text.read(), file.name, 1), columns), file.name, columns))
        yield from (Row(f"record {number}", number / len(records), cells) for number, cells in enumerate(records))
        return
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            for cells in flattened(_parse(line, file.name, number), f"{file.name}, line {number}", columns):
                yield Row(f"line {number}", number / (file.line_count + 1), cells)


def _without_ids(value: Any, columns: Columns) -> Any:
    """A file may be a mapping from each record's id to that record."""
    if not isinstance(value, dict) or not value or columns.recognised(value):
        return value
    are_records = all(isinstance(each, dict) for each in value.values()) and any(
        map(columns.recognised, value.values())
    )
    return list(value.values()) if are_records else value


def _is_by_line(file: TextFile) -> bool:
    """Whatever the file is called: its first line is a whole mapping, or its first two lines each open one."""
    with file.open() as text:
        lines = list(itertools.islice(filter(str.strip, iter(lambda: text.readline(MAX_LINE), "")), 2))
    return len(lines) == 2 and all(line.startswith("{") for line in (lines[0].lstrip(), lines[1].lstrip()))


def _parse(text: str, name: str, line: int) -> Any:
    try:
        return _DECODER.decode(text.rstrip().lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        place = f"{name}, line {line + error.lineno - 1}, column {error.colno}"
        raise UsageError(f"{place}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise UsageError(f"{name}, line {line}: is nested too deeply.") from None


def flattened(value: Any, place: str, columns: Columns) -> Iterator[dict[str, Any]]:
    """The records in a list, in a mapping that wraps one, or in SQuAD's articles, paragraphs and questions."""
    if isinstance(value, list):
        for each in value:
            yield from flattened(each, place, columns)
        return
    if not isinstance(value, dict):
        raise UsageError(f"{place}: a record must be a mapping with a context and a question, not {str(value)[:40]!r}.")
    keys = {key.lower(): key for key in value}
    if asked := next((keys[key] for key in ("qas", "qa_pairs") if key in keys), None):
        shared = {key: inner for key, inner in value.items() if key != asked}
        yield from (shared | question for question in flattened(value[asked], place, columns))
    elif inner := next(
        (keys[key] for key in ("data", "paragraphs", "records", "examples", "rows") if key in keys), None
    ):
        holds_records = isinstance(value[inner], list) and all(isinstance(each, dict) for each in value[inner])
        is_record = "question" in keys or columns.recognised(value) > 1
        if holds_records and not is_record:
            article = {"title": value[keys["title"]]} if "title" in keys else {}
            yield from (article | record for record in flattened(value[inner], place, columns))
        else:
            yield value
    else:
        yield value
