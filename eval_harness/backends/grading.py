"""Whether generated text gives the answer, and no other."""

import re
from collections.abc import Collection

from .replies import SPACELESS, states, whole
from .thinking import after_thinking

SPARE_TOKENS = 4  # that are generated past an answer, to see that it ends

_END = re.compile(r"[.;!?)\n\u3002\uff01\uff1f\uff1b\u0964\u06d4]|<\|")
_DECORATION = " \t\r\n\"'`*_\u201c\u201d\u300c\u300d"
_WRAPPERS = re.compile(
    r"```\w*\n|</?answer>|<\|(?:begin|end)_of_box\|>"
    r"|(?:(?:\$+|\\[(\[])\s*)?\\(?:boxed|text\w*)\{|\}(?:\s*(?:\$+|\\[)\]]))?"  # LaTeX
    r"|\A\s*(?:#+ [^\n]*\banswer\W*\n|[->] )",  # a heading, a bullet or a quote
    re.IGNORECASE,
)
_APOSTROPHES = str.maketrans("\u2018\u2019", "''")
_LINKS = "is|are|was|were|be|holds|has|contains|equals|called|named|as|in|on|at|by|of|to|from|a|an|the"
_LEADS_IN = re.compile(rf"(?:\b(?:{_LINKS})|[:=!{SPACELESS}])$", re.IGNORECASE)  # as in "The code is river stone"
_GOES_ON = re.compile(rf",? ?(?:is|was|are|as|which|according)\b|[({SPACELESS}]")  # as in "river stone is the code"
_DENIAL = re.compile(r"\b(?:not|never)\b|n't\b|\bor$", re.IGNORECASE)
_PREAMBLE = re.compile(r"\A(?:\w+(?: \w+)?[!.]\s+)?(?:[^\n.]*:\s*\n\s*)?")  # as in "Sure! The code is:"


def grade(
    output: str,
    answer: str,
    candidates: Collection[str] = (),
    *,
    question: str = "",
    prompt: str = "",
    cut_short: bool = False,
    is_reply: bool = False,
    is_name: bool = False,
) -> bool | None:
    """Give None if thinking left no room for an answer.

    The output is a chat's whole reply if `is_reply`, the rest of a name in code if `is_name`, and otherwise a text's
    continuation. `candidates` are the decoys' answers.
    """
    if is_name:
        return bool(re.match(rf" ?{re.escape(answer)}(?!\w)", output))
    text, answer = after_thinking(output), _plain(answer.translate(_APOSTROPHES))
    if text is None or (cut_short and text != output and answer.startswith(_plain(text)) and answer != _plain(text)):
        return None
    text = text.translate(_APOSTROPHES)
    others = {_plain(each.translate(_APOSTROPHES)) for each in candidates} - {answer, ""}
    if is_reply:
        return bool(answer) and states(text, answer, others, question, prompt)
    return _continues_with(text if _WRAPPERS.search(answer) else _WRAPPERS.sub("", text), answer, others, question)


def is_over(answer: str, following: str) -> bool:
    """Whether enough follows an answer to grade it. A full stop after a digit may yet be a decimal point."""
    may_be_a_number = answer[-1:].isdigit() and following in (".", ",", ":")
    return bool(_END.search(following)) and not may_be_a_number


def _continues_with(text: str, answer: str, others: set[str], question: str) -> bool:
    """The first sentence must be the answer, or state it. After a bare answer, a text may go on to other facts."""
    if not (found := _mention(answer, text)):
        return False
    before, after = text[: found.start()], text[found.end() :]
    rest, *clauses = map(_plain, _END.split(after))
    if answer.lower() in ("yes", "no") and rest.startswith(","):  # its reason follows
        rest = ""
    preceding = before.rstrip(_DECORATION).split(",")[-2:-1]
    neighbours = {next(filter(None, clauses), ""), *map(_plain, preceding)} - {answer}
    if neighbours & others or (re.search(r"\d", answer) and _shape(answer) in map(_shape, neighbours)):
        return False  # a list
    if not (_plain(before) or rest):
        return True
    ends_there = not rest or bool(_GOES_ON.match(rest) and not _DENIAL.search(rest))
    hedges = any(_mention(other, f"{before}\n{after}") for other in others)
    return _leads_in(before, after, question) and ends_there and not hedges


def _leads_in(before: str, after: str, question: str) -> bool:
    """It ends in a linking word, or takes up the question's words. One that comes again is an echo of the prompt."""
    if not (lead := _plain(before)):
        return True
    own_sentence = _PREAMBLE.sub("", before.lstrip(), count=1).lstrip(_DECORATION)
    echoes = " " in lead and lead in after
    if re.search(r"[.!?]\s|[\n\u3002]", own_sentence) or _DENIAL.search(lead) or echoes:
        return False
    asked = set(re.findall(r"\w{3,}", question.lower())) - set(_LINKS.split("|"))
    return bool(_LEADS_IN.search(lead) or asked.intersection(re.findall(r"\w+", lead.lower())[-2:]))


def _mention(words: str, text: str) -> re.Match[str] | None:
    return re.search(whole(words, r"[^\S\n]+".join(map(re.escape, words.split()))), text)


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)


def _plain(text: str) -> str:
    return " ".join(text.strip(_DECORATION).rstrip(",").split())
