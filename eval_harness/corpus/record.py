"""One record, from the cells of a row: its context, question, answer and source."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import UsageError
from ..storage.text import with_newlines
from .columns import Columns
from .spans import Span, find, stands_alone

MAX_CHARACTERS = 1_000_000  # in a context, a question or an answer
STATUSES = {
    "ok": "the source is in the context once, or the record says where",
    "repeated": "the source occurs several times; the last, nearest to the question, is measured",
    "absent": "the source does not occur in the context",
    "no_answer": "the record has neither an answer nor evidence",
    "incomplete": "the context or the question is empty",
}
_LISTS = ("answers", "answers.text", "answers.answer_start")  # a CSV file spells these as Python or JSON would
_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""


class Row(NamedTuple):
    place: str  # where a user finds it
    share: float  # of the data, up to here
    cells: Mapping[str, Any]


@dataclass(frozen=True)
class Record:
    number: int  # from 0, in reading order
    place: str
    context: str
    question: str
    answers: tuple[str, ...]  # the first is the one that counts
    source: Span | None  # in the context
    status: str

    @property
    def answer(self) -> str:
        """Where only evidence is given, that is what there is to recall."""
        return self.answers[0] if self.answers else self.context[slice(*self.source)] if self.source else ""


def make_record(number: int, row: Row, columns: Columns) -> Record:
    names = columns.match(row.cells)
    parts = {part: _unpacked(name, row.cells[name]) for part, name in names.items()}
    written, question = _text(parts.get("context"), "context"), _text(parts.get("question"), "question")
    context, question = with_newlines(written).rstrip(), with_newlines(question).strip()
    if _is_numbers(parts.get("evidence")) and "span" not in names["evidence"].lower():
        problem = "the evidence is a list of numbers, which could count characters or sentences"
        raise UsageError(f"{problem}. Give its text, or name a pair of character offsets evidence_span.")
    answers = _mentions(parts.get("answer"), "answer", parts.get("answer_start"))
    evidence = _mentions(parts.get("evidence"), "evidence", parts.get("evidence_start"), parts.get("evidence_end"))
    texts = tuple(text.strip() for text, _, _ in answers if text.strip())
    wanted, source = evidence or answers[:1], None
    if not (context and question):
        status = "incomplete"
    elif not wanted:
        status = "no_answer"
    elif not all(found := [_locate(context, written, *mention) for mention in wanted]):
        status = "absent"
    else:
        source = min(spans[0][0] for spans in found), max(spans[0][1] for spans in found)
        status = "repeated" if any(len(spans) > 1 for spans in found) else "ok"
    return Record(number, row.place, context, question, texts, source, status)


Mention = tuple[str, int | None, int | None]  # a text, where it starts and where it ends; any may be unknown


def _locate(context: str, written: str, text: str, start: int | None, end: int | None) -> list[Span]:
    """The last occurrence, and another if there is one. An offset counts only if the text is really there."""

    def readings(offset: int) -> tuple[int, int]:
        """A CRLF was two characters, or one if the file got it after the offsets were counted."""
        return offset - written.count("\r\n", 0, offset), offset

    if not text and start is not None and end is not None:
        spans = zip(readings(start), readings(end), strict=True)
        if not (fitting := [(a, b) for a, b in spans if context[a:b].strip() and b <= len(context) + 2]):
            raise UsageError(f"the span {start}-{end} is empty, or past the context's {len(context)} characters.")
        first, last = max(fitting, key=lambda span: stands_alone(context, *_trimmed(context[slice(*span)], span[0])))
        return [_trimmed(context[first:last], first)]
    places = [] if start is None else [place for place in readings(start) if context.startswith(text.rstrip(), place)]
    return [_trimmed(text, places[0])] if places else find(context, text.strip())


def _trimmed(text: str, start: int) -> Span:
    return start + len(text) - len(text.lstrip()), start + len(text.rstrip())


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, int | Number) for each in value)


def _mentions(value: Any, part: str, start: Any = None, end: Any = None) -> list[Mention]:
    """A text, a list of them, SQuAD's mapping of lists or list of mappings, or a span."""
    if isinstance(value, Mapping):
        keys = {str(key).lower().removeprefix(f"{part}_"): inner for key, inner in value.items()}
        if not keys.keys() & {"text", "start"}:
            raise UsageError(f"the {part} has the keys {', '.join(keys)}. Give its text, or a mapping with `text`.")
        return _mentions(keys.get("text"), part, keys.get("start"), keys.get("end"))
    if isinstance(value, list):
        if part == "evidence" and _is_numbers(value) and len(value) == 2:
            return _mentions(None, part, *value)
        starts = [*start, *[None] * len(value)] if isinstance(start, list) else [start] * len(value)
        return [mention for each, at in zip(value, starts, strict=False) for mention in _mentions(each, part, at)]
    text, start, end = with_newlines(_text(value, part)), _offset(start, part), _offset(end, part)
    return [(text, start, end)] if text.strip() else [("", start, end)] if None not in (start, end) else []


class Number(str):
    """A number of a JSON file, as it was written: 1.50 is not 1.5."""


def _text(value: Any, part: str) -> str:
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = "\n\n".join(value)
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


def _offset(value: Any, part: str) -> int | None:
    """A negative offset is how some datasets say that there is none."""
    value = next(iter(value), None) if isinstance(value, list) else value
    if value is None or (written := str(value).strip().lower()) in ("", "nan", "null", "none"):
        return None
    if not (match := re.fullmatch(r"(-?\d+)([.,]0{1,2})?", written)):
        raise UsageError(f"the {part}'s offset is {value!r}. Give a whole number of characters, as in 1234.")
    return int(match[1]) if int(match[1]) >= 0 else None


def _unpacked(name: str, cell: Any) -> Any:
    """The list or mapping that a cell spells, in the columns that hold one."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    name = name.strip().lower()
    quotes = name.startswith("evidence") and re.fullmatch(rf"\[\s*({_STRING}[\s,]*)*\]", cell.strip())
    if not (quotes or name in _LISTS or re.fullmatch(r"evidence.span", name)):
        return cell
    try:
        return json.loads(cell, parse_int=Number, parse_float=Number)
    except ValueError:
        pass
    # NumPy writes array(['a', 'b'], dtype=object) and ['a' 'b'], which Python would read as ['ab'].
    pieces = re.findall(rf"{_STRING}|-?\d+|dtype=[^)]*|[][{{}}:]|[^\s,()]", cell.replace("array([", "(["))
    spelt = "".join(p if p in "[{:" else f"{p}," for p in pieces if not p.startswith("dtype=")).replace(",:", ":")
    try:
        return ast.literal_eval(spelt.removesuffix(","))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        raise UsageError(f"cannot read {cell[:60]!r} as a list. Put plain answers in a column named answer.") from None
