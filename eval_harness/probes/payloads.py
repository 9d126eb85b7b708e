"""The keys and values of a probe's examples."""

import re
from collections.abc import Iterable

from ..errors import UsageError
from .probe import Payload, Probe, seeded

USUAL_SOURCES = 32  # in one context, decoys included, unless --decoys asks for more
MAX_SOURCES = 128
MAX_SHOTS = 16


class Payloads:
    """Examples in a ring, in which no `capacity` neighbours share a key or the first word of their value.

    So any stretch of the ring can share a context, and neither a query nor an answer is ever ambiguous. The ring
    does not depend on the distances or the anchor: every layout meets the same examples.
    """

    def __init__(self, probe: Probe, words: list[str], *, shots: int, seed: int, sources: int) -> None:
        self._probe, self._seed = probe, seed
        in_wording = set(re.findall(r"\w+", " ".join(probe.templates()).lower()))
        words = [f" {word}" for word in words if word not in in_wording]
        words = probe.tokens.equally_long(words)  # so that all sources are too
        seeded(seed, "words").shuffle(words)
        self._keys, self._values = words[: len(words) // 3], words[len(words) // 3 :]
        self.capacity = min((len(self._keys) - shots) // 2 - 1, max(sources, USUAL_SOURCES))
        if self.capacity < probe.length:
            raise UsageError(f"the tokenizer of {probe.tokens.name} knows too few English words to build a probe.")
        self.shots = self.others([], shots, "shots")
        self._keys = [key for key in self._keys if key not in {shot.key for shot in self.shots}]
        self._values = [word for word in self._values if word not in {shot.words[0] for shot in self.shots}]

    def ring(self, size: int) -> list[Payload]:
        ring: list[Payload] = []
        for index in range(size):
            wrapped = ring[: max(index + self.capacity + 1 - size, 0)]
            ring += self.others([*ring[-self.capacity :], *wrapped], 1, f"example {index}")
        return ring

    def others(self, present: Iterable[Payload], count: int, purpose: str) -> list[Payload]:
        """`count` more payloads that can share a context with those `present`."""
        rng, known = seeded(self._seed, purpose), list(present)
        for _ in range(count):
            keys, firsts = {each.key for each in known}, {each.words[0] for each in known}
            used = {word for each in known for word in each.words}
            unused = [word for word in self._values if word not in used]
            choices = unused if len(unused) >= self._probe.length else [w for w in self._values if w not in firsts]
            key = rng.choice([key for key in self._keys if key not in keys])
            known.append(Payload(key, tuple(rng.sample(choices, self._probe.length))))
        return known[len(known) - count :]
