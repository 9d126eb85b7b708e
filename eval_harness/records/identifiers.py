"""Finding the identifiers and paths in the text of a log."""

import bisect
import functools
import itertools
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

SHORTEST = 5  # characters
RULE = (
    f"An identifier is a word of at least {SHORTEST} characters that has a digit, an underscore, a dot, a slash, or a "
    "capital after a small letter. A word runs on over dots, slashes and hyphens that stand between its characters. "
    "It also occurs where it is part of a longer word, if dots or slashes set it off there."
)
MOST_PARTS = 16  # A word with more, such as base64, occurs only as a whole.

# Latin, Greek and Cyrillic letters. Scripts that are written without spaces would run into the names beside them.
_CHARACTER = r"[0-9A-Za-z_\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f]"
_WORD = re.compile(rf"{_CHARACTER}++(?:(?:-|[./\\]++){_CHARACTER}++)*+")
_PART = re.compile(r"[^./\\]+")
_MARK = re.compile(r"[0-9_./\\]|[a-z][A-Z]")
_ESCAPE = r'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")  # of a terminal, whose last letter would run into the next word
_STRING = re.compile(rf'(?<!\\)"(?:[^"\\\n]++|{_ESCAPE})*+"')
_STRING_OR_KEY = re.compile(rf"{_STRING.pattern}(\s*:)?")


class Unescaped(NamedTuple):
    """A text in which the escapes of JSON strings are undone, so that `\\nmax_rows` holds `max_rows`."""

    text: str
    escapes: list[int]  # their offsets in `text`
    shifts: list[int]  # by how much the original is longer, before the first escape and after each

    def original(self, offset: int) -> int:
        return offset + self.shifts[bisect.bisect_left(self.escapes, offset)]


def unescaped(text: str) -> Unescaped:
    pieces, escapes, shifts, done = [], [], [0], 0
    for string in _STRING.finditer(text) if "\\" in text else ():
        for escape in re.finditer(_ESCAPE, string[0]) if "\\" in string[0] else ():
            start = string.start() + escape.start()
            pieces += [text[done:start], _character(escape[0])]
            escapes.append(start - shifts[-1])
            shifts.append(shifts[-1] + len(escape[0]) - 1)
            done = start + len(escape[0])
    return Unescaped(_COLOUR.sub(lambda code: " " * len(code[0]), "".join(pieces) + text[done:]), escapes, shifts)


def occurring_in(text: str) -> set[str]:
    """Give every identifier that occurs in the text, as a word or as part of one."""
    words = set(_WORD.findall(unescaped(text).text))
    return {identifier for word in words if len(word) >= SHORTEST for identifier in _identifiers_in(word)}


def first_uses(text: str, *, is_arguments: bool) -> dict[str, int]:
    """Give the offset of each word that is an identifier, unless the identifier has occurred before it in the text.

    The keys of a call's arguments are left out, since the tool's definition dictates them.
    """
    plain = unescaped(_STRING_OR_KEY.sub(_blank_if_key, text) if is_arguments else text)
    found, mentioned = {}, set[str]()
    for word in _WORD.finditer(plain.text):
        if _is_identifier(word[0]) and word[0] not in mentioned:
            found[word[0]] = plain.original(word.start())
            mentioned.update(_identifiers_in(word[0]))
    return found


def last_ends(text: str, identifiers: Iterable[str]) -> dict[str, int]:
    """Give the offset at which the last occurrence of each ends."""
    plain, missing, found = unescaped(text), set(identifiers), {}
    for word in reversed(list(_WORD.finditer(plain.text))):
        if not missing:
            break
        ends = _identifiers_in(word[0]) if len(word[0]) >= SHORTEST else {}
        for identifier in missing.intersection(ends):
            found[identifier] = plain.original(word.start() + ends[identifier])
            missing.remove(identifier)
    return found


def _is_identifier(word: str) -> bool:
    return len(word) >= SHORTEST and bool(_MARK.search(word))


@functools.lru_cache(2**14)
def _identifiers_in(word: str) -> dict[str, int]:
    """Give each identifier that occurs in the word, with its last end."""
    parts = [part.span() for part in itertools.islice(_PART.finditer(word), MOST_PARTS + 1)]
    parts = parts if len(parts) <= MOST_PARTS else [(0, len(word))]
    spans = ((first[0], last[1]) for first, last in itertools.combinations_with_replacement(parts, 2))
    return {word[start:end]: end for start, end in spans if _is_identifier(word[start:end])}


@functools.lru_cache(2**12)
def _character(escape: str) -> str:
    return json.loads(f'"{escape}"')


def _blank_if_key(string: re.Match[str]) -> str:
    return " " * len(string[0]) if string[1] else string[0]
