"""Sentences in any script."""

import itertools
import re
from collections.abc import Iterator

import sentencex

from .spans import Span

LONGEST = 600  # characters. What is longer is hardly prose, and is split at its lines, and then at its spaces
_WINDOW = 2000  # characters given to the library at once, since outside ASCII its time is quadratic
_ENDS_IN_STOP = re.compile(r"""[.!?\u2026\u3002\uff01\uff1f\u0964\u0965\u061f\u06d4]["'\u201d\u2019\u300d)]*\s*$""")
_LINE_BREAK = re.compile(r"\n\s*")
_THAI_SPACE = re.compile(r"(?<=[\u0e01-\u0eff]) +(?=[\u0e01-\u0eff])")  # Thai and Lao end a sentence with a space
_STRETCH = re.compile(rf".{{1,{LONGEST // 2}}}(?:\s+|$)|.{{{LONGEST // 2}}}", re.DOTALL)

LONGEST_WHOLE = 2000  # characters. What runs on for longer is taken for no sentence at all
_CODE_BLOCK = re.compile(r"^ *```.*\n(?s:.*?)^ *```.*\n?", re.MULTILINE)  # Tildes may be a heading's underline.
_LINE_OF_ITS_OWN = re.compile(r"^ *(?:#{1,6} |\|).*\n?", re.MULTILINE)  # a heading, or a table's row
_LIST_ITEM = re.compile(r"^ *(?:[-*+]|\d{1,2}[.)]) +(?=\S)", re.MULTILINE)
_INSIDE_A_WORD = re.compile(r"[!-~]\S")  # as in an address, or after a backtick that opens code
_FEW_WORDS = re.compile(r".{1,60}(?:\s+|$)|.{20}", re.DOTALL)


def sentences(text: str) -> list[Span]:
    """Spans that cover the text, each with the white space after it. In a log or a list, each line is one."""
    edges = {0, len(text), *_starts(text), *(match.end() for match in _THAI_SPACE.finditer(text))}
    for start, end in itertools.pairwise(sorted(edges)):
        if end - start > LONGEST or not _ENDS_IN_STOP.search(text, start, end):
            edges.update(match.end() for match in _LINE_BREAK.finditer(text, start, end))
    for start, end in itertools.pairwise(sorted(edges)):
        if end - start > LONGEST:
            edges.update(match.end() for match in _STRETCH.finditer(text, start, end))
    return list(itertools.pairwise(sorted(edges)))


def whole_sentences(text: str) -> list[Span]:
    """Give spans that cover a document, and that other text can stand between.

    Unlike `sentences`, this keeps a long sentence whole, and one that is wrapped over several lines. In Markdown, a
    heading, a table's row and a block of code each count as one, and a list's item starts one.
    """
    starts = (start for start in _starts(text) if not _INSIDE_A_WORD.match(text, start - 1))
    edges = {0, len(text), *starts, *(match.end() for match in _THAI_SPACE.finditer(text))}
    for pattern in (_LIST_ITEM, _LINE_OF_ITS_OWN, _CODE_BLOCK):
        for match in pattern.finditer(text):
            edges.difference_update(range(match.start(), match.end() + (pattern is _LIST_ITEM)))
            edges.update([match.start()] if pattern is _LIST_ITEM else match.span())
    for pattern in (_LINE_BREAK, _FEW_WORDS):
        for start, end in itertools.pairwise(sorted(edges)):
            if end - start > LONGEST_WHOLE:
                edges.update(match.end() for match in pattern.finditer(text, start, end))
    return list(itertools.pairwise(sorted(edges)))


def _starts(text: str) -> Iterator[int]:
    """A window's last sentence may be cut short, so the next window starts with it. The rules for English know the
    stops of all scripts."""
    window = 0
    while window < len(text):
        found = sentencex.get_sentence_boundaries("en", text[window : window + _WINDOW])
        starts = [window + each["start_index"] for each in found[1:] if each["text"].strip()]
        yield from starts
        goes_on = window + _WINDOW < len(text) and starts and starts[-1] > window + _WINDOW // 2
        window = starts[-1] if goes_on else window + _WINDOW
