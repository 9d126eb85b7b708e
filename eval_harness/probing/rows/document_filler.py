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
from .probe import Payload, Probe

FEWEST_TOKENS = 20
PADDINGS = (" -", "\n", " ")  # The first of these that is one token is used.


class DocumentFiller(WholeUnits):
    """Sentences follow each other as they do in their document, and the last document runs on into the first."""

    def __init__(self, probe: Probe, documents: Documents) -> None:
        super().__init__(probe)
        self.sha256, self.notice, self._documents = documents.sha256, documents.notice, documents
        self._encode = functools.cache(self.tokens.user_text)
        self._padding = min(filter(None, map(self.tokens.piece, PADDINGS)), key=len)[-1:]
        self._avoided: set[str] = set()
        start = "".join(text[:5000] for text in documents.texts[:FEWEST_TOKENS])
        if len(self._encode(start)) < FEWEST_TOKENS:
            raise UsageError(f"--filler {documents.path}: has fewer than {FEWEST_TOKENS} tokens. Use a longer text.")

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

    def _is_harmless(self, sentence: str) -> bool:
        return not any(map(_words(sentence).__contains__, self._avoided))


def _words(text: str) -> str:
    """Give only its words, in lower case and with a space on both sides of each."""
    return " ".join(["", *re.findall(r"\w+", text.lower()), ""])
