"""A filler made of facts in the probe's own wording. All keys and values are then ids, so that thousands fit."""

import functools
import itertools
import random
import string
from collections import Counter
from collections.abc import Iterator, Sequence

from ..errors import UsageError
from .fillers import FILLERS, Filler, Piece
from .probe import Payload, Probe, seeded

PAYLOAD_IDS = 1500  # set aside for the sources, of 260,000


@functools.cache
def _all_ids() -> list[str]:
    ids = [f"{letter}{number:04}" for letter in string.ascii_lowercase for number in range(10_000)]
    seeded("ids").shuffle(ids)
    return ids


@FILLERS.register("facts")
class LookAlikes(Filler):
    """Facts that look like the source. No id occurs in two of a context's."""

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        if not (usable := self.tokens.equally_long([f" {each}" for each in self.payload_words()])):
            raise UsageError(f"--filler facts: the tokenizer of {self.tokens.name} cannot spell ids such as k4821.")
        self._id_length = len(self.tokens.piece(usable[0]))
        self._fact_length = len(probe.source_ids(Payload(usable[0], (usable[0],) * probe.length)))
        spare = (f" {each}" for each in _all_ids()[PAYLOAD_IDS:])
        self._unseen = (each for each in spare if len(self.tokens.piece(each)) == self._id_length)
        self._pool: list[str] = []

    def payload_words(self) -> list[str]:
        return _all_ids()[:PAYLOAD_IDS]

    def fill(self, rng: random.Random, gaps: Sequence[int]) -> Iterator[list[Piece]]:
        """Where a gap is no whole number of facts, some of their values get more digits. Words in their place would
        show where a gap ends, and with that the source."""
        ids = self._draw(rng, sum(gap // self._fact_length for gap in gaps))
        for gap in gaps:
            facts, left_over = divmod(gap, self._fact_length)
            if not facts:
                yield [Piece(self.remnant(rng, gap))]
                continue
            longer = Counter(rng.choices(range(facts), k=left_over))
            yield [self._fact(rng, ids, longer[number]) for number in range(facts)]

    def stretches(self, rng: random.Random, lengths: Sequence[int]) -> list[list[Piece]]:
        return list(self.fill(rng, lengths))

    def _draw(self, rng: random.Random, facts: int) -> Iterator[str]:
        needed = facts * (1 + self.probe.length)
        size = 2 * needed + PAYLOAD_IDS
        self._pool += itertools.islice(self._unseen, max(size - len(self._pool), 0))
        if needed > len(self._pool):
            most = len(self._pool) // (1 + self.probe.length)
            raise UsageError(f"--filler facts: there are ids for {most:,} facts, not {facts:,}. Use a shorter context.")
        return iter(rng.sample(self._pool[:size], needed))

    def _fact(self, rng: random.Random, ids: Iterator[str], more_tokens: int) -> Piece:
        key, *words, last = itertools.islice(ids, 1 + self.probe.length)
        payload = Payload(key, (*words, self._lengthened(rng, last, more_tokens) if more_tokens else last))
        return Piece(self.probe.source_ids(payload), self.probe.answer_ids(payload))

    def _lengthened(self, rng: random.Random, word: str, more_tokens: int) -> str:
        for _ in range(1000):  # a token has one to about four digits
            longer = word + "".join(rng.choices(string.digits, k=rng.randint(more_tokens, 4 * more_tokens)))
            if len(self.tokens.piece(longer)) == self._id_length + more_tokens:
                return longer
        raise UsageError(f"--filler facts: the tokenizer of {self.tokens.name} cannot spell long numbers.")
