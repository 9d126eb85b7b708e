"""Whether a chat model's reply gives the answer: it must affirm that, and no rival of it.

A reply may explain itself at any length. A rival is another candidate, or anything that has the answer's form.
"""

import re
from collections.abc import Collection, Iterator

SPACELESS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
LETTER = rf"[^\W{SPACELESS}_]"
ECHOED_WORDS = 5  # of the prompt's start, from which a reply is taken for an echo of it

# The words that may stand right beside an answer without becoming a part of it.
_FUNCTION_WORDS = re.compile(
    r"an?|the|this|that|these|those|it|its|s|he|she|they|his|her|their|my|your|you|i|we|there|here|which|who|where|when"
    r"|is|are|was|were|be|been|being|has|have|had|does|did|will|would|should|seems?|appears?|equals|holds|contains"
    r"|as|in|on|at|by|of|to|from|for|with|about|after|before|during|under|over|near|per|via|into|since|until"
    r"|and|but|so|because|although|though|while|then|now|also|still|indeed|simply|just|exactly|probably|likely"
    r"|called|named|based|according|answer|words?|phrase|mrs?|ms|dr",
    re.IGNORECASE,
)
_VERB = re.compile(r"[a-z]{2,}(?:s|ed)")
_MARKUP = re.compile(r"```\w*|</?answer>|<\|\w+\|>|\\(?:boxed|text\w*|math\w+)\b|\\[()\[\]]|\u3010.*?\u3011")
_FINAL = re.compile(r"\\boxed\b|<\|begin_of_box\|>|<answer>|\bfinal answer\b", re.IGNORECASE)
_CORRECTION = re.compile(r"\b(?:sorry|wait|correction|actually|i mean|i misread)\b", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^\W*\d{1,2}[.)] ", re.MULTILINE)
_GROUPED = re.compile(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?![\d,]\d|\d)")
_SENTENCE_END = re.compile(r"[.!?](?=[\s*\"\u201d]|$)|[\n\u3002\uff01\uff1f]")
_CLAUSE_END = re.compile(rf"{_SENTENCE_END.pattern}|[;:(]|,\s|\bbut\b")
_DENIED = re.compile(r"\b(?:not|never|neither|nor|cannot|than|whether|if)\b|n't\b|\bor\W*$", re.IGNORECASE)
_DENIED_AFTER = re.compile(
    r"\W*(?:(?:is|was|are|does)(?: not|n't)|or|hundred|thousand|[mb]illion|dozen)\b", re.IGNORECASE
)
_SET_ASIDE = re.compile(r"\b(?:originally|previous(?:ly)?|former(?:ly)?|initially|old|belong(?:s|ed)?)\b", re.I)
_SECOND_GUESS = re.compile(r"\b(?:could|might|may) (?:also|equally|instead|just as \w+) (?:be|have been)\b")
_EMPHASIS = re.compile(r"\*\*([^*\n:]+)\*\*(?!:)")
_DATE = re.compile(r"(\d{1,2}) ([A-Z][a-z]+) (\d{4})|([A-Z][a-z]+) (\d{1,2}),? (\d{4})")


def states(reply: str, answer: str, candidates: Collection[str], question: str, prompt: str) -> bool:
    """`reply` is without its thinking. `prompt` may be empty."""
    if prompt and reply.split()[:ECHOED_WORDS] == prompt.split()[:ECHOED_WORDS]:
        return False
    text = _conclusion(reply, answer)
    affirmed = [found for found in _mentions(answer, text) if _is_affirmed(found) and _stands_alone(found, question)]
    if not affirmed or _starts_again(affirmed[0]) or _SECOND_GUESS.search(text, affirmed[-1].end()):
        return False
    spans = [range(*found.span()) for found in _mentions(answer, text)]
    for rival in _rivals(text, answer, candidates, affirmed[0]):
        is_the_answer = any(rival.start() < span.stop and span.start < rival.end() for span in spans)
        if (
            not is_the_answer
            and rival[0].strip("*").lower() not in question.lower()
            and _is_affirmed(rival, hedge=True)
        ):
            return False
    return True


def _conclusion(reply: str, answer: str) -> str:
    """Keep what follows the last mark of a final answer or of a correction, without markup."""
    for mark in (_FINAL, _CORRECTION):
        last = max((found.start() for found in mark.finditer(reply)), default=0)
        if mark is _FINAL and re.search(r"\\boxed\b.*\\boxed\b", reply[reply.rfind("\n", 0, last) + 1 :]):
            continue  # several boxes in a line are a hedge
        if mark is _FINAL or next(_mentions(answer, reply[last:]), None):
            reply = reply[last:]
    text = reply if _MARKUP.search(answer) else _MARKUP.sub(" ", reply)
    if not answer.isdecimal() or _LIST_NUMBER.sub("", text).count(answer):
        text = _LIST_NUMBER.sub("", text)
    return _GROUPED.sub(lambda number: number[0].replace(",", ""), text) if answer.isdecimal() else text


def _mentions(words: str, text: str) -> Iterator[re.Match[str]]:
    """Letter case, an article, the order of a date and what stands between the words may differ."""
    if date := _DATE.fullmatch(words):
        day, month, year = date.group(1, 2, 3) if date[1] else date.group(5, 4, 6)
        day += "(?:st|nd|rd|th)?"
        spelt = rf"(?:{day} (?:of )?{month}|{month} {day}),? {year}"
    else:
        parts = re.sub(r"(?i)^(?:the|an?) ", "", words).replace(", ", " ").split()
        spelt = r"(?:[\s,*_\"'`>\u2192\u201c\u201d-]+(?:(?:and|then)\W+)*)".join(map(re.escape, parts))
    return re.finditer(whole(words, spelt), text, re.IGNORECASE)


def whole(words: str, pattern: str) -> str:
    """Keep a pattern for these words from matching inside a longer word or number."""
    starts = rf"(?<!{LETTER})(?<!\d[.,:])(?<![-\u2212](?=\d))" if re.match(LETTER, words) else ""
    ends = rf"(?!{LETTER})(?!(?<=\d)[.,:]\d)" if re.match(LETTER, words[-1:]) else ""
    return starts + pattern + ends


def _clause(found: re.Match[str]) -> tuple[str, str]:
    """Give the words of its clause before it and after it."""
    before, after = found.string[: found.start()], found.string[found.end() :]
    return _CLAUSE_END.split(before)[-1], _CLAUSE_END.split(after)[0]


def _is_affirmed(found: re.Match[str], *, hedge: bool = False) -> bool:
    """An alternative after `or` does not count as the answer, and as a `hedge` it does count against it."""
    before, after = _clause(found)
    if hedge and (re.search(r"\bor\b", before, re.IGNORECASE) or re.match(r"\W*or\b", after)):
        return True
    return not (_DENIED.search(before) or _DENIED_AFTER.match(after) or _SET_ASIDE.search(f"{before} {after}"))


def _stands_alone(found: re.Match[str], question: str) -> bool:
    """A word right beside it may make it another answer, as `New South` does to `Wales`. A number may have a unit."""
    before, after = _clause(found)
    if found[0][-1].isdigit():
        return True
    if found[0].isascii() and (len(found[0]) == 1 or found[0].lower() in ("yes", "no")):  # which are words of any text
        return not re.match(r" *\w", after)
    asked = {word[:5] for word in re.findall(r"\w+", question.lower())}

    def is_apart(word: re.Match[str] | None) -> bool:
        return not word or bool(_FUNCTION_WORDS.fullmatch(word[1])) or word[1].lower()[:5] in asked

    previous, following = re.search(rf"({LETTER}+) $", before), re.match(rf" ({LETTER}+)", after)
    in_a_sentence = any(map(_FUNCTION_WORDS.fullmatch, re.findall(r"\w+", f"{before} {after}")))
    starts = is_apart(previous) or (in_a_sentence and bool(previous and _VERB.fullmatch(previous[1])))
    goes_on = len(after.split()) > 1 and bool(following and following[1].islower())
    return starts and (is_apart(following) or (in_a_sentence and goes_on))


def _starts_again(found: re.Match[str]) -> bool:
    """A reply that ends in the words that led to its answer is the prompt over again."""
    lead = _clause(found)[0].strip()
    return " " in lead and found.string[found.end() :].rstrip().endswith(lead)


def _rivals(text: str, answer: str, candidates: Collection[str], first: re.Match[str]) -> Iterator[re.Match[str]]:
    for candidate in candidates:
        if candidate.strip():
            yield from _mentions(candidate, text)
    if re.search(r"\d", answer):
        yield from re.finditer(whole(answer, re.sub(r"\d", r"\\d", re.escape(answer))), text)
    earlier_sentences = max((end.start() for end in _SENTENCE_END.finditer(text, 0, first.start())), default=0)
    for stressed in _EMPHASIS.finditer(text, 0, earlier_sentences):
        if _clause(stressed)[0].strip():  # or else it is a heading
            yield stressed
