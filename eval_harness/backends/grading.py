"""Whether generated text gives the answer, and no other."""

import re
from collections.abc import Collection

# Each kind of thinking, by what opens it and what closes it. A template may have opened it already.
_THINKING = [
    (r"<think(?:ing)?>", r"</think(?:ing)?>"),
    (r"\[THINK\]", r"\[/THINK\]"),
    (r"<\|channel>thought", r"<channel\|>"),
    (r"<\|channel\|>(?:analysis|commentary)|\Aanalysis(?=[A-Z])", r"<\|channel\|>final<\|message\|>|assistantfinal"),
]
_END = re.compile(r"[.;!?)\n\u3002\uff01\uff1f\uff1b\u0964\u06d4]|<\|")
_DECORATION = " \t\r\n\"'`*_\u201c\u201d\u300c\u300d"
_SPACELESS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
_WORD = rf"[^\W{_SPACELESS}_]"
_GOES_ON = re.compile(rf",? ?(?:is|was|are|as|which|according)\b|[{_SPACELESS}]")  # as in "river stone is the code"
_DENIAL = re.compile(r"(?:\bnot|n't|\bnever|\bor)\W*$", re.IGNORECASE)
_PREAMBLE = re.compile(r"\A(?:\w+(?: \w+)?[!.]\s+)?(?:[^\n.]*:\s*\n\s*)?")  # as in "Sure! The code is:"


def grade(
    output: str, answer: str, candidates: Collection[str] = (), *, cut_short: bool = False, is_reply: bool = False
) -> bool | None:
    """None if thinking left no room for an answer.

    After any thinking, the first sentence must be the answer, or state it. Naming another of the `candidates` too is a
    hedge. A model that continues a text may go on to other facts after a bare answer; a reply may not.
    """
    text, answer = after_thinking(output), _plain(answer)
    if text is None or (cut_short and text != output and answer.startswith(_plain(text)) and answer != _plain(text)):
        return None
    if not (found := _mention(answer, text, any_case=is_reply)):
        return False
    before, after = text[: found.start()], text[found.end() :]
    rest, *clauses = map(_plain, _END.split(after))
    others = {_plain(each) for each in candidates} - {answer, ""}
    following = next(filter(None, clauses), "")
    preceding = before.rstrip(_DECORATION).split(",")[-2:-1]
    neighbours = {following, *map(_plain, preceding)} - {answer}
    if neighbours & others or (re.search(r"\d", answer) and _shape(answer) in map(_shape, neighbours)):
        return False  # a list
    if not (_plain(before) or rest or is_reply):
        return True
    states_it = _leads_in(before, after) and (not rest or bool(_GOES_ON.match(rest)))
    return states_it and not any(_mention(other, f"{before}\n{after}", any_case=is_reply) for other in others)


def after_thinking(output: str) -> str | None:
    """None while it goes on."""
    for opening, closing in _THINKING:
        output = re.split(closing, output)[-1]
        if re.search(opening, output):
            return None
    return output


def _leads_in(before: str, after: str) -> bool:
    """One stray word makes a wrong answer, and a lead-in that comes again makes an echo of the prompt."""
    lead = _plain(before)
    if lead.lower() in ("", "the", "a", "an"):
        return True
    own_sentence = _PREAMBLE.sub("", before.lstrip(), count=1)
    if re.search(r"[.!?]\s|[\n\u3002]", own_sentence.lstrip(_DECORATION)) or _DENIAL.search(lead) or lead in after:
        return False
    return len(re.findall(r"\w+", lead)) > 1 or bool(re.search(rf"[:=!{_SPACELESS}]$", lead))


def _mention(words: str, text: str, *, any_case: bool) -> re.Match[str] | None:
    """The first that is not part of a longer word or number."""
    spelt = r"[^\S\n]+".join(map(re.escape, words.split()))
    starts = rf"(?<!{_WORD})(?<!\d[.,:])(?<![-\u2212](?=\d))" if re.match(_WORD, words) else ""
    ends = rf"(?!{_WORD})(?!(?<=\d)[.,:]\d)" if re.match(_WORD, words[-1:]) else ""
    return re.search(starts + spelt + ends, text, re.IGNORECASE if any_case else 0)


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)


def _plain(text: str) -> str:
    return " ".join(text.strip(_DECORATION).rstrip(",").split())
