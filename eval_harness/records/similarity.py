"""Which texts are most like another, by the cosine of their words, each weighted by how rare it is."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from .spans import terms_in


class Similarity:
    def __init__(self, texts: Sequence[str]) -> None:
        self._count, self._holders = len(texts), defaultdict[str, list[int]](list)
        terms = [sorted(set(terms_in(text))) for text in texts]
        for index, own in enumerate(terms):
            for term in own:
                self._holders[term].append(index)
        self._norms = [math.sqrt(sum(map(self._squared_weight, own))) for own in terms]

    def ranked(self, text: str) -> list[int]:
        """Give the indices of all texts, the likest first."""
        products = Counter[int]()
        for term in sorted(self._holders.keys() & set(terms_in(text))):
            products.update(dict.fromkeys(self._holders[term], self._squared_weight(term)))
        return sorted(range(self._count), key=lambda index: -products[index] / (self._norms[index] or 1))

    def _squared_weight(self, term: str) -> float:
        return math.log(1 + self._count / len(self._holders[term])) ** 2
