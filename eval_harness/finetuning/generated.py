"""Generated rows of recall: facts with keys, and queries whose answers alone are learned.

decoys:  opening  fact fact fact ..  query answer  query answer ..      the queries come in any order
near:    opening  fact query answer  fact query answer ..               the latest fact is always the right one
"""

import itertools
import random
from collections.abc import Iterable, Sequence

from distgen_hf.tasks.task import Rows

from ..errors import UsageError
from ..probes.fillers import make_filler
from ..probes.payloads import Payloads
from ..probes.probe import Payload, Probe, seeded, spaced
from ..text.tokens import Tokens
from .rows import Row, batch
from .wordings import TRAINING_WORDS, WORDINGS

KINDS = ("decoys", "near")
FEWEST_FACTS, MOST_FACTS = 2, 16  # in a row, which holds as many as fit


class GeneratedRows:
    """Each row has exactly `length` tokens, and is a pure function of the seed and its index."""

    def __init__(
        self, tokens: Tokens, kind: str, length: int, seed: int, wordings: Sequence[type[Probe]] = WORDINGS
    ) -> None:
        self._kind, self._length, self._seed = kind, length, seed
        self._probes = [wording(tokens) for wording in wordings]
        self._payloads = [Payloads(each, TRAINING_WORDS, shots=0, seed=seed, sources=0) for each in self._probes]

    def __call__(self, indices: Iterable[int]) -> Rows:
        return batch([self._row(index) for index in indices])

    def _row(self, index: int) -> Row:
        turn = index % len(self._probes)
        probe, payloads = self._probes[turn], self._payloads[turn]
        facts = payloads.others([], min(MOST_FACTS, payloads.capacity), f"training row {index}")
        for count in range(len(facts), FEWEST_FACTS - 1, -1):
            shortest = len(self._write(probe, facts[:count], 0, random.Random(0)).ids)
            if shortest <= self._length:
                return self._write(probe, facts[:count], self._length - shortest, seeded(self._seed, "row", index))
        raise UsageError(f"rows of {self._length} tokens do not hold {FEWEST_FACTS} facts. Use at least {shortest}.")

    def _write(self, probe: Probe, facts: list[Payload], filler_length: int, rng: random.Random) -> Row:
        """Filler precedes each fact, and with decoys the queries too. In a chat, the last answer is the reply."""
        near, row, filler = self._kind == "near", Row(), make_filler("prose", probe)
        cuts = sorted(rng.randint(0, filler_length) for _ in range(len(facts) - near))
        gaps = [stop - start for start, stop in itertools.pairwise([0, *cuts, filler_length])]
        asked = facts if near else rng.sample(facts, len(facts))

        def ask(fact: Payload) -> None:
            is_last = fact is asked[-1]
            row.read(probe.query_ids(fact, iter(())) if is_last else probe.fill(spaced(probe.cue), fact.key))
            row.learn(probe.answer_ids(fact))
            row.read([] if is_last else probe.tokens.piece(probe.closing))

        row.read(probe.tokens.opening(probe.intro))
        for fact, gap in zip(facts, gaps, strict=False):
            row.read(filler.take(rng, gap) + probe.source_ids(fact))
            if near:
                ask(fact)
        if not near:
            row.read(filler.take(rng, gaps[-1]))
            for fact in asked:
                ask(fact)
        return row
