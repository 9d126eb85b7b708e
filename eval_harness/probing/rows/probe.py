"""What a probe is: the wording of a keyed source and of the query that asks for it, and its keys and values."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from distgen_hf.model.options import Component, Registry

from ...errors import UsageError
from ...text.tokens import Ids, Tokens

ANSWER_ALONE = "\nReply with the answer alone."
USUAL_SOURCES = 32  # in one context, decoys included, unless --decoys asks for more
MAX_SOURCES = 128
MAX_SHOTS = 16


@dataclass(frozen=True)
class Payload:
    """One thing to recall. Each word starts with its space."""

    key: str
    words: tuple[str, ...]


class Probe(Component):
    """The wording of a fact and of its query. Templates have `{key}` and `{value}` in them, each after a space.

    Tokenizers do not merge across a space, so rows built from pieces are the rows that the model would get from their
    text. A template that does not start with white space is given a space.
    """

    # The text at the start of each prompt, before the worked examples and the facts, such as an instruction. By default
    # there is none.
    intro: ClassVar[str] = ""
    source: ClassVar[str]  # The template of a fact, with `{key}` and `{value}` in it. It is required.
    cue: ClassVar[str]  # The template of the query, with `{key}` in it. The answer follows it at once. It is required.
    # The template of what the user asks in a chat. The model's reply is then begun with the cue.
    question: ClassVar[str] = ""
    closing: ClassVar[str] = "."  # The text that follows the answer in a worked example.
    separator: ClassVar[str] = ""  # The text between the words of a value.
    length: ClassVar[int] = 2  # The number of words in a value, from 1 to 16.
    shots: ClassVar[int] = 3  # The number of worked examples that open a row, unless --shots says otherwise.
    filler: ClassVar[str] = "prose"  # The text that fills a row around its facts, unless --filler says otherwise.
    earlier_values: int = 0  # How many other values each key is given first, unless --stale says otherwise.

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens

    @classmethod
    def templates(cls) -> list[str]:
        """All of its own text. No key or value is a word of it."""
        return [cls.intro, cls.source, cls.cue, cls.question, cls.closing, cls.separator]

    def choices(self, sources: int) -> int | None:
        """Count the values that a model can guess among without doing the whole task, if that is not all in the row."""
        return 1 + self.earlier_values if self.earlier_values else None

    def answer_ids(self, payload: Payload) -> Ids:
        between = self.tokens.piece(self.separator)
        return [token for word in payload.words for token in (*between, *self.tokens.piece(word))][len(between) :]

    def value_ids(self, payload: Payload) -> Ids:
        """The value as the source shows it."""
        return self.answer_ids(payload)

    def source_ids(self, payload: Payload) -> Ids:
        before, _, after = spaced(self.source).partition(" {value}")
        return self.fill(before, payload.key) + self.value_ids(payload) + self.fill(after, payload.key)

    def query_ids(self, payload: Payload, others: Iterator[Payload]) -> Ids:
        """`others` are the context's other payloads in a random order, and then ones that it does not show."""
        if not self.tokens.chat:
            return self.fill(spaced(self.cue), payload.key)
        if not self.tokens.begins_reply:
            asked = spaced(self.question) or f" Complete this:{spaced(self.cue)}"
            return self.fill(f"{asked}{ANSWER_ALONE}{self.tokens.turn}", payload.key)
        reply = self.cue.strip()
        reply = spaced(reply) if reply.startswith("{key}") else reply
        return self.fill(spaced(self.question) + self.tokens.turn + reply, payload.key)

    def worked_examples(self, payloads: Sequence[Payload]) -> Ids:
        """All the sources, then their solved queries in another order, so that they teach no shortcut by place."""
        ids = [token for payload in payloads for token in self.source_ids(payload)]
        return ids + self.solved_queries(payloads)

    def solved_queries(self, payloads: Sequence[Payload]) -> Ids:
        ids: Ids = []
        for payload in (*payloads[1::2], *payloads[::2]):
            ids += self.fill(spaced(self.cue), payload.key) + self.answer_ids(payload) + self.tokens.piece(self.closing)
        return ids

    def fill(self, template: str, key: str) -> Ids:
        first, *others = (self.tokens.piece(part) for part in template.split(" {key}"))
        return first + [token for part in others for token in self.tokens.piece(key) + part]


PROBES = Registry("probe", Probe)
register_probe = PROBES.register


def spaced(template: str) -> str:
    """Give the template with white space at its start, and none at its end."""
    template = template.rstrip()
    return template if not template or template[0].isspace() else f" {template}"


def seeded(*parts: object) -> random.Random:
    return random.Random("/".join(map(str, parts)))


def usable_words(probe: Probe, words: list[str]) -> list[str]:
    """Keep those that the wording lacks and that take equally many tokens, so that all sources do too."""
    in_wording = set(re.findall(r"\w+", " ".join(probe.templates()).lower()))
    return probe.tokens.equally_long([f" {word}" for word in words if word not in in_wording])


class Payloads:
    """Examples in a ring, in which no `capacity` neighbours share a key or the first word of their value.

    So any stretch of the ring can share a context, and neither a query nor an answer is ever ambiguous. The ring
    does not depend on the distances or the anchor: every layout meets the same examples.
    """

    def __init__(self, probe: Probe, words: list[str], *, shots: int, seed: int, sources: int) -> None:
        self._probe, self._seed = probe, seed
        words = usable_words(probe, words)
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
