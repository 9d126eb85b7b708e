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
