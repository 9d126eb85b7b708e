"""The one rule by which every back end grades a reply.

A reply is right if it holds the answer as whole words, and no other candidate of its row. One that holds both is
ambiguous. Letter case, punctuation and the Unicode form of a character do not matter.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from ..text.rows import Branch, Context
from ..text.tokens import Tokens

SPARE_TOKENS = 4  # that are generated past an answer, to see that its last word ends

# These scripts put no space between words, or none before a word's endings. Each of their letters counts as a word.
_SPACELESS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"""
    (?: (?<!\w) - (?=\d) )?                                          # a minus sign
    (?: [[\p{{L}}\p{{M}}\p{{N}}]--[{_SPACELESS}]] | (?<=\d) [.,:] (?=\d) )+   # a word, or a number such as 4.5
    | [{_SPACELESS}] \p{{M}}*
    | [\p{{Sc}}\p{{So}}+%\#]                                          # a symbol that changes a meaning, as in C++
    """,
    regex.VERBOSE | regex.VERSION1,
)
_THOUSANDS = r"(?<![\d.,])\d{{1,3}}(?:(?:{separator})\d{{3}})+(?!\d)"
_SEPARATOR = r"[,\u00a0\u2009\u202f]|\{,\}"  # of thousands: a comma, a space that does not break, or LaTeX's comma
_DASH = regex.compile(r"[\u2010-\u2013\u2212]")  # which may be a minus sign
_SPECIAL_TOKEN = regex.compile(r"<\|\w+\|>")
_NAME = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
# What opens each kind of thinking, and what closes it. A chat template may have opened it already.
_THINKING = [
    # Tags in angle, square or triangular brackets, such as <think>, [THINK] and <|START_THINKING|>.
    (
        rf"(?i)[<\[\u25c1]\|?(?:start_|begin_of_)?{_NAME}\|?[>\]\u25b7]",
        rf"(?i)[<\[\u25c1]\|?(?:/|end_|end_of_){_NAME}\|?[>\]\u25b7]",
    ),
    # Gemma's channel.
    (r"<\|channel>thought", r"<channel\|>"),
    # The channels of gpt-oss, with their special tokens and without them.
    (r"<\|channel\|>(?:analysis|commentary)|\Aanalysis(?=[A-Z])", r"<\|channel\|>final<\|message\|>|assistantfinal"),
]


class Grade(NamedTuple):
    answer: str | None  # the right answer that the reply holds
    has_rival: bool  # whether it holds another candidate

    @property
    def is_right(self) -> bool:
        return self.answer is not None and not self.has_rival

    @property
    def is_ambiguous(self) -> bool:
        return self.answer is not None and self.has_rival


def grade(reply: str, answers: Sequence[str], candidates: Iterable[str] = (), question: str = "") -> Grade:
    """Grade a reply from which any thinking has been removed. Each of the `answers` is right.

    A candidate is no rival if it is a part of an answer or of the question, since a right reply may repeat those.
    """
    said = (each for each in candidates if holds(reply, each))
    has_rival = any(not any(holds(text, each) for text in (*answers, question)) for each in said)
    return Grade(next((answer for answer in answers if holds(reply, answer)), None), has_rival)


def grade_row(reply: str, context: Context, branch: Branch, tokens: Tokens) -> Grade:
    """Grade the reply to one row. Code that is to be completed must go on with exactly the right name."""
    answers = [tokens.answer_text(ids) for ids in (branch.answer, *branch.other_answers)]
    if branch.is_name:
        return Grade(next((name for name in answers if starts_with_name(reply, name)), None), has_rival=False)
    candidates = map(tokens.answer_text, context.candidates[: context.visible(branch)])
    return grade(reply, answers, candidates, tokens.piece_text(branch.query))


def holds(text: str, phrase: str) -> bool:
    """Whether the text has the words of the phrase, whole and in a row. A phrase without words must occur as it is."""
    if not _words(phrase, _SEPARATOR).strip():
        return bool(phrase.strip()) and phrase.strip() in text
    # A plain space between digits may separate thousands, or two numbers.
    return any(_words(phrase, each) in _words(text, each) for each in (_SEPARATOR, f"{_SEPARATOR}| "))


def starts_with_name(code: str, name: str) -> bool:
    return bool(regex.match(rf" ?{regex.escape(name)}(?!\w)", code))


@functools.lru_cache(2**14)
def _words(text: str, separator: str) -> str:
    """Give the text's words in one spelling, with a space before and after each."""
    text = regex.sub(_THOUSANDS.format(separator=separator), lambda number: regex.sub(r"\D", "", number[0]), text)
    text = unicodedata.normalize("NFKC", text).casefold()
    text = _SPECIAL_TOKEN.sub(" ", text)
    text = _DASH.sub("-", text)
    return f" {' '.join(_WORD.findall(text))} "


def after_thinking(output: str) -> str | None:
    """Give the text that follows the model's thinking, or None if the thinking has not ended."""
    for opening, closing in _THINKING:
        output = re.split(closing, output)[-1]
        if re.search(opening, output):
            return None
    return output
