"""Whether generated text gives the answer. One answer is parsed out of it; nothing is searched for."""

import re
from collections.abc import Collection

_THINKING = re.compile(r"<(think|thinking)>.*?</\1>|^(?:(?!<think).)*?</think(?:ing)?>", re.DOTALL)
_END = re.compile(r"[.;!?)\n\u3002]|<\|")
_DECORATION = " \t\r\n\"'`*"


def grade(output: str, answer: str, candidates: Collection[str] = (), *, cut_short: bool = False) -> bool | None:
    """True if the first clause after any thinking is the answer. None if the thinking left no room for it.

    A list whose next entry is another of the `candidates` hedges, and is wrong.
    """
    text = _THINKING.sub("", output)
    unspoken = _plain(answer).startswith(_plain(text)) and _plain(text) != _plain(answer)
    if "<think" in text or (cut_short and text != output and unspoken):
        return None
    # The answer may hold what ends a clause, as 1.50 and J. Doe do. A decimal point after it does not end it.
    spelt = r"[^\S\n]+".join(map(re.escape, _plain(answer).split()))
    if not (match := re.match(rf"{spelt}(?!(?<=\d)\.\d)", text.lstrip(_DECORATION))):
        return False
    rest, *clauses = (_plain(clause) for clause in _END.split(match.string[match.end() :]))
    following = next(filter(None, clauses), None)
    return not rest and following not in {_plain(other) for other in candidates} - {_plain(answer)}


def spoken(output: str, answer: str, *, right: bool) -> str:
    """The answer that `output` gives. A wrong one keeps all that follows the thinking, since that may be its fault."""
    return _plain(answer) if right else _THINKING.sub("", output).strip()


def _plain(text: str) -> str:
    return " ".join(text.strip(_DECORATION).rstrip(",").split())
