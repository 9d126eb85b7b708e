"""What kind of mistake a probe's wrong answer is."""

import re
from typing import Any

from ..backends.grading import grade
from ..metrics.mistakes import decoy_columns
from ..text.rows import Branch, Context
from ..text.tokens import Tokens

_ARTICLES = {"a", "an", "the"}


def diagnose(prediction: str, context: Context, branch: Branch, tokens: Tokens) -> dict[str, Any]:
    """An item's columns. A decoy's value counts only if it would have been graded right, had it been asked for."""
    for index in reversed(range(context.visible(branch))):
        span, value = context.spans[index], tokens.answer_text(context.candidates[index])
        first_word = value.partition(" ")[0].rstrip(",").lower()  # grading thousands of values would be slow
        if span == branch.source_span or first_word not in prediction.lower():
            continue
        if grade(prediction, value, is_reply=not tokens.begins_reply, is_name=branch.is_name):
            return decoy_columns(branch.cut - span[1], branch.distance)
    return {"mistake": "partial" if is_partly_right(prediction, tokens.answer_text(branch.answer)) else "other"}


def is_partly_right(prediction: str, answer: str) -> bool:
    """It has one of the answer's words, or starts with half of its characters."""
    said, wanted = prediction.strip().casefold(), answer.strip().casefold()
    shared_words = set(re.findall(r"\w+", said)) & set(re.findall(r"\w+", wanted)) - _ARTICLES
    return bool(shared_words) or said.startswith(wanted[: (len(wanted) + 1) // 2])
