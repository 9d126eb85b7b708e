"""Token F1 of a free-text answer, as SQuAD defines it (arXiv 1606.05250)."""

import re
import string
from collections import Counter
from collections.abc import Iterable

from .mistakes import CUT_SHORT

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")  # a character, in CJK
_ARTICLES = ("a", "an", "the")


def token_f1(prediction: str, answers: Iterable[str]) -> float:
    """Set the prediction's first line against the right answer that it is closest to."""
    said = _tokens(prediction.removesuffix(CUT_SHORT).strip().partition("\n")[0])
    return max(2 * (said & wanted).total() / max(said.total() + wanted.total(), 1) for wanted in map(_tokens, answers))


def _tokens(text: str) -> Counter[str]:
    return Counter(token for token in _TOKEN.findall(text.lower().translate(_NO_PUNCTUATION)) if token not in _ARTICLES)
