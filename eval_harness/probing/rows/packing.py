"""Whole sentences that come to an exact number of tokens."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from ...text.rows import Span
from ...text.tokens import Ids

SPARES = 48  # sentences past those in order, among which the last few are chosen
_SLACK = 64  # tokens. With more than this to fill, a sentence that does not fit is passed over
_RETREATS = 3


class HasIds(Protocol):
    @property
    def ids(self) -> Ids: ...


Unit = TypeVar("Unit", bound=HasIds)  # a sentence, or anything else that must stay whole


class Sentence(NamedTuple):
    ids: Ids
    value: Ids | None = None  # the answer that it holds, if it holds one
    span: Span = (0, 0)  # of that answer's source


def pack(sentences: Sequence[Sentence], count: int, padding: int) -> list[Sentence]:
    """What no choice of the sentences makes up is padded, between two of them where there are two."""
    chosen = choose(sentences, count)
    place = max(len(chosen) - 1, 0)
    return [*chosen[:place], Sentence([padding] * (count - total_length(chosen))), *chosen[place:]]


def choose(sentences: Sequence[Unit], count: int, spares: int = SPARES) -> list[Unit]:
    """They are taken in order, so that choices from one list start alike, and the last few are picked for their length.
    Together they have at most `count` tokens."""
    taken, left, place = list[Unit](), count, 0
    while place < len(sentences) and (len(sentences[place].ids) <= left or left > _SLACK):
        if len(sentences[place].ids) <= left:
            taken.append(sentences[place])
            left -= len(sentences[place].ids)
        place += 1

    best, shortfall = taken, left
    for kept in range(len(taken), max(len(taken) - _RETREATS, 0) - 1, -1):
        if not shortfall:
            break
        wanted = left + total_length(taken[kept:])
        ending = _fullest([*taken[kept:], *sentences[place : place + spares]], wanted)
        if wanted - total_length(ending) < shortfall:
            best, shortfall = taken[:kept] + ending, wanted - total_length(ending)
    return best


def _fullest(sentences: Sequence[Unit], most: int) -> list[Unit]:
    """Subset sum."""
    by_length: dict[int, list[Unit]] = {0: []}
    for sentence in sentences:
        for length, chosen in list(by_length.items()):
            if length + len(sentence.ids) <= most:
                by_length.setdefault(length + len(sentence.ids), [*chosen, sentence])
        if most in by_length:
            break
    return by_length[max(by_length)]


def total_length(sentences: Sequence[HasIds]) -> int:
    return sum(len(sentence.ids) for sentence in sentences)
