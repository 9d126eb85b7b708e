"""What kind of mistake a probe's wrong answer is."""

import re
from typing import Any

from ..backends.grading import grade_row, holds, starts_with_name
from ..metrics.mistakes import decoy_columns
from ..text.rows import Branch, Context
from ..text.tokens import Tokens

_ARTICLES = {"a", "an", "the"}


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
