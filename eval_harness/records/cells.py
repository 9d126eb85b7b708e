"""What one cell of a record may hold: text, or lists and mappings, which a CSV file spells out."""

import ast
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UsageError

MAX_CHARACTERS = 1_000_000  # in a context, a question or an answer
STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_PIECE = re.compile(rf"{STRING}|-?\d[\d.e+-]*|True|False|None|dtype=[^)]*|[][{{}}:]|[^\s,()]")


class Number(str):
    """A number of a JSON file, as it was written: 1.50 is not 1.5."""


def text_of(value: Any, part: str) -> str:
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = "\n\n".join(value)
    if isinstance(value, Mapping) and value:
        problem = f"the {part} has the keys {', '.join(value)[:200]}"
        raise UsageError(
            f"{problem}. Name the one with its text, as in --{part}-column COLUMN.{next(iter(value))[:40]}."
        )
    if not isinstance(value, str | int):
        raise UsageError(
            f"the {part} is stored as a {type(value).__name__}, whose spelling is unknown. Store it as text."
        )
    if len(text := str(value)) > MAX_CHARACTERS:
        raise UsageError(f"the {part} has {len(text):,} characters, past the limit of {MAX_CHARACTERS:,}.")
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"the {part} holds half of a character (a lone surrogate). Mend or remove it.") from None
    return text


def is_set(flag: Any) -> bool:
    return str(flag).strip().lower() in ("true", "1")


def as_list(value: Any) -> list[Any]:
    """`datasets` may store a list of records as a record of lists."""
    if isinstance(value, Mapping) and (lists := {key: each for key, each in value.items() if isinstance(each, list)}):
        return [dict(zip(lists, row, strict=True)) for row in itertools.zip_longest(*lists.values())]
    return value if isinstance(value, list) else [] if value is None else [value]


def first_of(record: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def follow(value: Any, path: Sequence[str]) -> Any:
    """A key goes into a mapping and a number into a list. In a list of those, each is entered."""
    if not path or value is None:
        return value
    step, *rest = path
    if isinstance(value, Mapping):
        if step not in value:
            raise UsageError(f"there is no key {step!r}. The keys there are: {', '.join(value)[:200]}.")
        return follow(value[step], rest)
    if not isinstance(value, list):
        raise UsageError(f"there is no key {step!r} in {str(value)[:40]!r}.")
    if re.fullmatch(r"-?\d{1,9}", step) and not all(isinstance(each, list) for each in value):
        return follow(value[int(step)] if -len(value) <= int(step) < len(value) else None, rest)
    return [follow(each, path) for each in value]


def parse_json(text: str) -> Any:
    return json.loads(text, parse_int=Number, parse_float=Number, parse_constant=lambda _: None)


def unpacked(cell: Any) -> Any:
    """The list or mapping that a text spells as JSON, Python or NumPy would. Anything else is left as it is."""
    if isinstance(cell, Mapping):  # of flattened columns
        return {key: unpacked(each) for key, each in cell.items()}
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    try:
        return parse_json(cell)
    except (ValueError, RecursionError):
        pass
    # NumPy writes array(['a', 'b'], dtype=object) and ['a' 'b'], which Python would read as ['ab'].
    pieces = (piece for piece in _PIECE.findall(cell.replace("array([", "([")) if not piece.startswith("dtype="))
    spelt = "".join(piece if piece in "[{:" else f"{piece}," for piece in pieces).replace(",:", ":")
    try:
        return parse_json(json.dumps(ast.literal_eval(spelt.removesuffix(","))))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return cell
