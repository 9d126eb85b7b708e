"""A user's documents as filler, in whole sentences."""

import copy
import functools
import itertools
import random
import re
from collections.abc import Iterable, Iterator

from ...errors import UsageError
from ...records.documents import Documents
from .fillers import Piece, WholeUnits
from .probe import Payload, Probe, seeded

FEWEST_TOKENS = 20
SAMPLED, LEAST_SHARE_OF_SHORT = 200, 0.1  # With a smaller share of short sentences, few stretches come out exact.
PADDINGS = (" -", "\n", " ")  # The first of these that is one token is used.


class DocumentFiller(WholeUnits):
    """Sentences follow each other as they do in their document, and the last document runs on into the first."""

    def __init__(self, probe: Probe, documents: Documents) -> None:
        super().__init__(probe)
        self.sha256, self._documents = documents.sha256, documents
        self._encode = functools.lru_cache(2**16)(self.tokens.user_text)
        self._padding = min(filter(None, map(self.tokens.piece, PADDINGS)), key=len)[-1:]
        self._avoided: set[str] = set()
        start = "".join(text[:5000] for text in documents.texts[:FEWEST_TOKENS])
        if len(self._encode(start)) < FEWEST_TOKENS:
            raise UsageError(f"--filler {documents.path}: has fewer than {FEWEST_TOKENS} tokens. Use a longer text.")
        self.notice = " ".join(filter(None, [documents.notice, self._warning_of_padding()])) or None

    def without(self, payloads: Iterable[Payload]) -> "DocumentFiller":
        """Pass over each sentence that holds one of these keys, or all of one of these values."""
        narrower = copy.copy(self)
        narrower._avoided = {_words(text) for each in payloads for text in (each.key, "".join(each.words))}
        return narrower

    def units(self, rng: random.Random) -> Iterator[Piece]:
        start = self._documents.random_place(rng)
        usable = (Piece(ids) for ids in map(self._encode, filter(self._is_harmless, self._documents.lap(start))) if ids)
        yield from itertools.cycle(usable)
        raise UsageError(f"--filler {self._documents.path}: each sentence has a key of the probe in it. Use more text.")

    def padding(self, count: int) -> list[Piece]:
        return [Piece(self._padding * count)] if count else []

    def _warning_of_padding(self) -> str | None:
        rng = seeded("sample")
        sample = [each for _ in range(SAMPLED // 10) for each in itertools.islice(self.units(rng), 10)]
        if sum(len(each.ids) <= self.shortest_stretch for each in sample) >= LEAST_SHARE_OF_SHORT * SAMPLED:
            return None
        problem = f"Few sentences of {self._documents.path} have {self.shortest_stretch} tokens or fewer"
        return f"{problem}, so the rows have padding in their place. --dry-run shows a row."

    def _is_harmless(self, sentence: str) -> bool:
        return not any(map(_words(sentence).__contains__, self._avoided))


def _words(text: str) -> str:
    """Give only its words, in lower case and with a space on both sides of each."""
    return " ".join(["", *re.findall(r"\w+", text.lower()), ""])
