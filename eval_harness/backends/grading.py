"""Whether generated text gives the answer, and no other."""

import re
from collections.abc import Collection

SPARE_TOKENS = 4  # that are generated past an answer, to see that it ends
# Each kind of thinking, by what opens it and what closes it. A template may have opened it already.
_THINKING = [
    (r"<think(?:ing)?>", r"</think(?:ing)?>"),
    (r"<(?:thought|reasoning|seed:think)>", r"</(?:thought|reasoning|seed:think)>"),
    (r"\[THINK\]", r"\[/THINK\]"),
    (r"<\|channel>thought", r"<channel\|>"),
    (r"<\|channel\|>(?:analysis|commentary)|\Aanalysis(?=[A-Z])", r"<\|channel\|>final<\|message\|>|assistantfinal"),
]
_END = re.compile(r"[.;!?)\n\u3002\uff01\uff1f\uff1b\u0964\u06d4]|<\|")
_DECORATION = " \t\r\n\"'`*_\u201c\u201d\u300c\u300d"
_WRAPPERS = re.compile(
    r"```\w*\n|</?answer>|<\|(?:begin|end)_of_box\|>"
    r"|(?:(?:\$+|\\[(\[])\s*)?\\(?:boxed|text\w*)\{|\}(?:\s*(?:\$+|\\[)\]]))?"  # LaTeX
    r"|\A\s*(?:#+ [^\n]*\banswer\W*\n|[->] )",  # a heading, a bullet or a quote
    re.IGNORECASE,
)
_LIST_OF_ONE = re.compile(r"\A\s*1[.)] (?![\s\S]*\n\s*2[.)] )")
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_GROUPED = re.compile(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?![\d,]\d|\d)")
_OTHER_AMOUNT = re.compile(r"\b(?:than|or|hundred|thousand|[mb]illion|dozen)\b", re.IGNORECASE)
_APOSTROPHES = str.maketrans("\u2018\u2019", "''")
_SPACELESS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
_WORD = rf"[^\W{_SPACELESS}_]"
_LINKS = "is|are|was|were|be|holds|has|contains|equals|called|named|as|in|on|at|by|of|to|from|a|an|the"
_LEADS_IN = re.compile(rf"(?:\b(?:{_LINKS})|[:=!{_SPACELESS}])$", re.IGNORECASE)  # as in "The code is river stone"
_GOES_ON = re.compile(rf",? ?(?:is|was|are|as|which|according)\b|[({_SPACELESS}]")  # as in "river stone is the code"
_DENIAL = re.compile(r"\b(?:not|never)\b|n't\b|\bor$", re.IGNORECASE)
_PREAMBLE = re.compile(r"\A(?:\w+(?: \w+)?[!.]\s+)?(?:[^\n.]*:\s*\n\s*)?")  # as in "Sure! The code is:"


def grade(
    output: str,
    answer: str,
    candidates: Collection[str] = (),
    *,
    question: str = "",
    cut_short: bool = False,
    is_reply: bool = False,
) -> bool | None:
    """None if thinking left no room for an answer.

    After any thinking, the first sentence must be the answer, or state it. Naming another of the `candidates` too is a
    hedge. A model that continues a text may go on to other facts after a bare answer; a reply may not.
    """
    text, answer = after_thinking(output), _plain(answer.translate(_APOSTROPHES))
    if text is None or (cut_short and text != output and answer.startswith(_plain(text)) and answer != _plain(text)):
        return None
    text = text.translate(_APOSTROPHES)
    text = text if _WRAPPERS.search(answer) else _WRAPPERS.sub("", text)
    if is_reply and not answer.startswith("1."):
        unnumbered = _LIST_OF_ONE.sub("", text)
        text = unnumbered if answer != "1" or unnumbered.startswith("1") else text
    if is_reply and answer.isdecimal():
        text = _GROUPED.sub(lambda number: number[0].replace(",", ""), text)
    if not (found := _mention(answer, text, loosely=is_reply)):
        return False
    before, after = text[: found.start()], text[found.end() :]
    rest, *clauses = map(_plain, _END.split(after))
    if answer.lower() in ("yes", "no") and rest.startswith(","):  # its reason follows
        rest = ""
    others = {_plain(each) for each in candidates} - {answer, ""}
    preceding = before.rstrip(_DECORATION).split(",")[-2:-1]
    neighbours = {next(filter(None, clauses), ""), *map(_plain, preceding)} - {answer}
    if neighbours & others or (re.search(r"\d", answer) and _shape(answer) in map(_shape, neighbours)):
        return False  # a list
    if not (_plain(before) or rest or is_reply):
        return True
    if is_reply and answer.isdecimal() and _is_its_one_number(before, after, question):
        return True
    ends_there = not rest or bool(_GOES_ON.match(rest) and not _DENIAL.search(rest))
    hedges = any(_mention(other, f"{before}\n{after}", loosely=is_reply) for other in others)
    return _leads_in(before, after, question) and ends_there and not hedges


def gives_name(output: str, answer: str) -> bool:
    """Whether code goes on with the rest of this name, and not with that of a longer one."""
    return bool(re.match(rf" ?{re.escape(answer)}(?!\w)", output))


def _is_its_one_number(before: str, after: str, question: str) -> bool:
    """A reply of one sentence may give a number with its unit, as in "The hall seats 1718 guests"."""
    words = f"{before} {after}".strip().rstrip(".!")
    has_no_other = set(_NUMBER.findall(words)) <= set(_NUMBER.findall(question))
    return has_no_other and not (_END.search(words) or _DENIAL.search(words) or _OTHER_AMOUNT.search(words))


def is_over(answer: str, following: str) -> bool:
    """Whether enough follows an answer to grade it. A full stop after a digit may yet be a decimal point."""
    may_be_a_number = answer[-1:].isdigit() and following in (".", ",", ":")
    return bool(_END.search(following)) and not may_be_a_number


def after_thinking(output: str) -> str | None:
    """Give the text that follows the model's thinking, or None if the thinking has not ended."""
    for opening, closing in _THINKING:
        output = re.split(closing, output)[-1]
        if re.search(opening, output):
            return None
    return output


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


def _mention(words: str, text: str, *, loosely: bool) -> re.Match[str] | None:
    """The first that is not part of a longer word or number. Loosely, letter case, commas and an article may differ."""
    if loosely:
        words = re.sub(r"(?i)^(?:the|an?) ", "", words).replace(", ", " ")
    between = r",?[^\S\n]+(?:and )?" if loosely else r"[^\S\n]+"
    spelt = between.join(map(re.escape, words.split()))
    starts = rf"(?<!{_WORD})(?<!\d[.,:])(?<![-\u2212](?=\d))" if re.match(_WORD, words) else ""
    ends = rf"(?!{_WORD})(?!(?<=\d)[.,:]\d)" if re.match(_WORD, words[-1:]) else ""
    return re.search(starts + spelt + ends, text, re.IGNORECASE if loosely else 0)


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)


def _plain(text: str) -> str:
    return " ".join(text.strip(_DECORATION).rstrip(",").split())
