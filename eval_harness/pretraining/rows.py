"""The training rows of a language model: stretches of its corpus, over some of which facts and a query are written.

    text .. stale .. decoy .. stale .. source .. decoy .. | query answer | text ..

A stale fact gives the source's key another value first. Keys and values are the words that probes use.
"""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distgen_hf.model.options import require
from distgen_hf.model.warm_up import onset_at
from distgen_hf.tasks.randomness import Ints, derive_seed
from distgen_hf.tasks.task import IGNORED, Rows
from distgen_hf.training.language import LanguageRows

from ..errors import UsageError
from ..finetuning.spreading import GOLDEN
from ..probing.rows.probe import MAX_SOURCES, Payload, Probe, seeded, usable_words
from ..probing.rows.words import PAYLOAD_WORDS
from ..text.tokens import Ids

# A small model does not learn to recall from hundreds of words at once. So facts have this many words for the first
# quarter of the steps, and then ever more, until they have all of them from this share of the steps on.
FIRST_WORDS, ALL_WORDS_FROM = 16, 0.4


def stretches(tokens: np.ndarray, length: int, seed: int, indices: Sequence[int]) -> Ints:
    """Give the rows with these indices. An epoch covers the corpus once, in a scattered order and at a new offset."""
    count = len(tokens) // length - 1
    stride = next(each for each in itertools.count(round(GOLDEN * count)) if math.gcd(each, count) == 1)
    rows = np.empty((len(indices), length), np.int64)
    for row, index in zip(rows, indices, strict=True):
        epoch, turn = divmod(index, count)
        first, offset = divmod(derive_seed(seed, "epoch", epoch), length)
        start = (first + turn * stride) % count * length + offset
        row[:] = tokens[start : start + length]
    return rows


@dataclass(frozen=True, kw_only=True)
class Rivals:
    """The other facts in a training row."""

    decoys: int = 3  # How many facts with other keys than the asked one a language model's training row has.
    # The most earlier values that a language model's training row gives the asked key before the one that counts.
    # Each row draws their number, from 0 up.
    stale: int = 2

    def __post_init__(self) -> None:
        for key in ("decoys", "stale"):
            require(0 <= getattr(self, key) < MAX_SOURCES, key, getattr(self, key), f"from 0 to {MAX_SOURCES - 1}")


class Planter:
    """Writes facts over text. The source lies at one of the band's distances from the query."""

    def __init__(self, probe: Probe, band: Sequence[int], rivals: Rivals, seed: int) -> None:
        self._probe, self._band, self._rivals = probe, band, rivals
        self._words = usable_words(probe, PAYLOAD_WORDS)
        seeded(seed, "words").shuffle(self._words)
        self._fewest_words = max(FIRST_WORDS, rivals.decoys + 1, probe.length)
        if len(self._words) < self._fewest_words:
            raise UsageError(f"the tokenizer of {probe.tokens.name} knows too few English words to write facts with.")
        sample = Payload(self._words[0], (self._words[0],) * probe.length)
        self._fact = len(probe.source_ids(sample))
        self._asked = len(self._query(sample) + self._answer(sample))

    @property
    def room_needed(self) -> int:
        """The tokens that all facts, the farthest distance, the query and the answer can take."""
        return (self._rivals.stale + self._rivals.decoys + 1) * self._fact + self._band[-1] + self._asked

    def plant(self, ids: Ints, labels: Ints, rng: random.Random, progress: float) -> int:
        """Change one row in place, and give its distance. `progress` is the share of training that is done."""
        source, stale, decoys = self._draw_facts(rng, progress)
        distance = rng.choice(self._band)
        count_between = min(sum(rng.random() < 0.5 for _ in decoys), distance // self._fact)
        earlier = stale + decoys[count_between:]
        rng.shuffle(earlier)

        start = rng.randint(len(earlier) * self._fact, len(ids) - self._fact - distance - self._asked)
        cut, is_block = start + self._fact + distance, rng.random() < 0.5  # In a block, the facts lie side by side.
        gaps_before = self._gaps(rng, start, len(earlier), is_block)
        gaps_after = self._gaps(rng, distance, count_between, is_block)
        places = [start, *(start - gap for gap in gaps_before), *(start + gap for gap in gaps_after)]
        for place, fact in zip(places, [source, *earlier, *decoys[:count_between]], strict=True):
            ids[place : place + self._fact] = self._probe.source_ids(fact)

        answer = self._answer(source)
        ids[cut : cut + self._asked] = self._query(source) + answer
        labels[cut + self._asked - len(answer) : cut + self._asked] = answer
        return distance

    def _draw_facts(self, rng: random.Random, progress: float) -> tuple[Payload, list[Payload], list[Payload]]:
        """Give the source, its stale facts and its decoys. Stale ones come in as the noise of the recipe does."""
        growth = min(max((progress - 0.25) / (ALL_WORDS_FROM - 0.25), 0), 1)
        words = self._words[: round(self._fewest_words * (len(self._words) / self._fewest_words) ** growth)]
        stale = rng.randint(0, self._rivals.stale) if rng.random() < onset_at(progress, 1) else 0
        asked, *others = rng.sample(words, 1 + self._rivals.decoys)
        keys = [asked] * (1 + stale) + others
        facts = [Payload(key, tuple(rng.sample(words, self._probe.length))) for key in keys]
        return facts[0], facts[1 : 1 + stale], facts[1 + stale :]

    def _gaps(self, rng: random.Random, room: int, count: int, is_block: bool) -> list[int]:
        """Say how far from the source's start each of `count` facts starts, where `room` tokens lie on their side."""
        spare = sorted(0 if is_block else rng.randint(0, room - count * self._fact) for _ in range(count))
        return [gap + number * self._fact for number, gap in enumerate(spare, 1)]

    def _answer(self, fact: Payload) -> Ids:
        """It is learned with the token that ends it, since a probe does not accept an answer that runs on."""
        tokens = self._probe.tokens
        return self._probe.answer_ids(fact) + (tokens.piece(self._probe.closing)[:1] or tokens.answer_end)

    def _query(self, fact: Payload) -> Ids:
        return self._probe.query_ids(fact, iter(()))


@dataclass(frozen=True, kw_only=True)
class CorpusRows:
    """Each step is a pure function of the seed and its indices. Its last rows have facts, in the wordings in turn."""

    tokens: np.ndarray
    opening: Ids  # what the tokenizer puts before any text, with which every row starts
    length: int
    seed: int
    share_with_facts: float
    planters: Sequence[Planter]
    total: int  # the rows of all steps

    def __call__(self, indices: range) -> LanguageRows:
        with_facts = rows_with_facts(self.share_with_facts, len(indices))
        step, plain = indices.start // len(indices), len(indices) - with_facts
        text = self._rows(self.seed, range(step * plain, (step + 1) * plain))
        ids = self._rows(derive_seed(self.seed, "facts"), range(step * with_facts, (step + 1) * with_facts))
        labels, distances, start = np.full_like(ids, IGNORED), np.empty((with_facts, 1), np.int64), len(self.opening)
        for row, index in enumerate(indices[plain:]):
            planter, rng = self.planters[(step * with_facts + row) % len(self.planters)], seeded(self.seed, index)
            distances[row] = planter.plant(ids[row, start:], labels[row, start:], rng, index / self.total)
        return LanguageRows(text, Rows(ids, labels, distances))

    def _rows(self, seed: int, indices: range) -> Ints:
        return opened_with(self.opening, stretches(self.tokens, self.length - len(self.opening), seed, indices))


def rows_with_facts(share: float, batch_size: int) -> int:
    """A step has at least one row of plain text."""
    return min(round(share * batch_size), batch_size - 1)


def opened_with(opening: Ids, rows: Ints) -> Ints:
    return np.hstack([np.tile(np.array(opening, np.int64), (len(rows), 1)), rows])
