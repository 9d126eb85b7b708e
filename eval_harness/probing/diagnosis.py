"""What kind of mistake a probe's wrong answer is, and how much of a free-text answer it has right.

The token F1 is that of SQuAD (arXiv 1606.05250).
"""

import re
import string
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..analysis.mistakes import CUT_SHORT, decoy_columns
from ..backends.grading import grade_row, holds, starts_with_name
from ..text.rows import Branch, Context
from ..text.tokens import Tokens

_ARTICLES = {"a", "an", "the"}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")  # a character, in CJK


def diagnose(prediction: str, context: Context, branch: Branch, tokens: Tokens) -> dict[str, Any]:
    """Give the columns that say what is wrong with an item's answer."""
    if grade_row(prediction, context, branch, tokens).is_ambiguous:
        return {"mistake": "ambiguous"}
    says = starts_with_name if branch.is_name else holds
    for index in reversed(range(context.visible(branch))):
        span = context.spans[index]
        if span != branch.source_span and says(prediction, tokens.answer_text(context.candidates[index])):
            return decoy_columns(branch.cut - span[1], branch.distance)
    return {"mistake": "partial" if is_partly_right(prediction, tokens.answer_text(branch.answer)) else "other"}


def is_partly_right(prediction: str, answer: str) -> bool:
    """It has one of the answer's words, or starts with half of its characters."""
    said, wanted = prediction.strip().casefold(), answer.strip().casefold()
    shared_words = set(re.findall(r"\w+", said)) & set(re.findall(r"\w+", wanted)) - _ARTICLES
    return bool(shared_words) or said.startswith(wanted[: (len(wanted) + 1) // 2])


def token_f1(prediction: str, answers: Iterable[str]) -> float:
    """Set the prediction's first line against the right answer that it is closest to."""
    said = _tokens(prediction.removesuffix(CUT_SHORT).strip().partition("\n")[0])
    return max(2 * (said & wanted).total() / max(said.total() + wanted.total(), 1) for wanted in map(_tokens, answers))


def _tokens(text: str) -> Counter[str]:
    return Counter(token for token in _TOKEN.findall(text.lower().translate(_NO_PUNCTUATION)) if token not in _ARTICLES)
