"""An episode: the tokens of one act of recall, and where its source, query and answer lie in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

FILLER = None  # stands for whatever the row is filled with: a blank, or a random symbol

Token = int | str | None  # a symbol, a word of the task's vocabulary, or FILLER
Tokens = Sequence[Token]


class Recall(NamedTuple):
    """Three spans of an episode's tokens. The answer follows the query at once."""

    source: range
    query: range
    answer: range

    @property
    def distance(self) -> int:
        return self.query.start - self.source.stop


@dataclass(frozen=True)
class Episode:
    """`tested` is what a test scores. Training also scores those of `others` whose distance is in its band."""

    tokens: Tokens
    tested: Recall
    others: Sequence[Recall] = ()

    @classmethod
    def of(cls, *, lead: Tokens = (), source: Tokens, gap: Tokens, query: Tokens, answer: Tokens) -> "Episode":
        """Join the parts in this order, and work out the spans."""
        tokens: list[Token] = []
        spans = []
        for part in (lead, source, gap, query, answer):
            spans.append(range(len(tokens), len(tokens) + len(part)))
            tokens += part
        return cls(tokens, Recall(source=spans[1], query=spans[3], answer=spans[4]))


def scatter(rng: Random, facts: Sequence[Tokens], length: int) -> list[Token]:
    """Give `length` tokens: the facts in their order, at random places, and filler around them."""
    free = length - sum(map(len, facts))
    if free < 0:
        raise ValueError(f"scatter: the facts have {length - free} tokens, and there is room for {length}")
    places = set(rng.sample(range(free + len(facts)), len(facts)))
    waiting = iter(facts)
    tokens: list[Token] = []
    for place in range(free + len(facts)):
        tokens += next(waiting) if place in places else [FILLER]
    return tokens
