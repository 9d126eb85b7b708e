"""Answers that are chosen and not recalled. They occur in the context, but no distance can be measured from there."""

import re

from .mentions import CLOSING_STOPS, Mention, locate_answer
from .passages import Passages
from .spans import Span

CHOICE_LINE = re.compile(r"^\(?[A-J][.)] ", re.MULTILINE)
_YES_NO = {"yes", "no", "true", "false", "\u662f", "\u662f\u7684", "\u4e0d\u662f", "\u5426"}
_NUMBERED = re.compile(r"([^\W\d]+) ?[#\[]?(?:\d+|(?<= )[A-Z])\]?")  # as in "Paragraph 2"
_OFFERS = re.compile(
    r"^\W*(?:choose|pick|select|classify|label)\b|\b(?:options|choices|categories|labels|one of(?: the following)?):",
    re.IGNORECASE,
)
_BEFORE_OPTION = re.compile(r"""(?:[,/]|\bor)\s*["']?$""")
_AFTER_OPTION = re.compile(r"""["']?\s*(?:[,/]|or\b)""")
_LIST_MARK = r"\(?(?:[A-Ja-j]|[ivx]{1,4})[.)] "
_CODE = re.compile(r"(?<!\w)\w (?:for|if|means|=) ")  # as in "1 for true"
_CLAUSE_END = re.compile(r"[.!?\n]|$")
_CLAUSE = 300  # characters around an answer in which its list of options is looked for


def is_choice(answer: Mention, passages: Passages, *, has_choices: bool) -> bool:
    """Unless the record says where it is, such a word would be found in a list, a heading or an unrelated sentence."""
    if answer.start is not None and passages.written.startswith(answer.text, answer.start):
        return False
    word, context = answer.text.strip().rstrip(CLOSING_STOPS), passages.text
    if word.lower() in _YES_NO or (has_choices and re.fullmatch(r"\(?[A-J]\)?|\d", word)) or _is_label(word, context):
        return True
    if re.match(_LIST_MARK, word) and re.search(rf"(?m)^{re.escape(word)}", context):  # an option, with its letter
        return len(re.findall(rf"(?m)^{_LIST_MARK}", context)) > 1
    places = locate_answer(passages, answer) if word else []
    return bool(places) and all(_is_option(context, place) for place in places)


def _is_label(word: str, context: str) -> bool:
    """It is one of several numbered labels that open lines."""
    if not (numbered := _NUMBERED.fullmatch(word := " ".join(word.split()))):
        return False
    context = context.replace("\u00a0", " ")
    labels = re.findall(
        rf"(?im)^\W*({numbered[1]} ?[#\[]?(?:\d+|[A-Z])\]?) ?(?:[:.)(\uff1a\uff09\uff08\u3001]|$)", context
    )
    return len(labels) > 1 and word.casefold() in map(str.casefold, labels)


def _is_option(context: str, place: Span) -> bool:
    """It has a lettered line to itself, or is listed in a sentence that asks for a choice."""
    start, end = place
    before, rest = re.split(r"[.!?]\s|\n", context[max(start - _CLAUSE, 0) : start])[-1], context[end : end + _CLAUSE]
    stop = _CLAUSE_END.search(rest)
    assert stop
    after, line = rest[: stop.start()], context[context.rfind("\n", 0, start) + 1 : start]
    if CHOICE_LINE.fullmatch(line) and not after.strip():
        return len(CHOICE_LINE.findall(context)) > 1
    if _CODE.match(context, start) and len(_CODE.findall(before + context[start:end] + after)) > 1:
        return True
    is_listed = _BEFORE_OPTION.search(before) or _AFTER_OPTION.match(after)
    asks = stop[0] == "?" and re.search(r"\bor\b|/", before + after)
    return bool(is_listed and (asks or _OFFERS.search(before)))
