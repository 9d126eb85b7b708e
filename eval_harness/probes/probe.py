"""What a probe is: the wording of a keyed source, and of the query that asks for it."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from distgen_hf.model.options import Component, Registry

from ..text.tokens import Ids, Tokens

ANSWER_ALONE = "\nReply with the answer alone."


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

    intro: ClassVar[str] = ""  # opens the row
    source: ClassVar[str]  # a fact
    cue: ClassVar[str]  # the answer follows it at once
    question: ClassVar[str] = ""  # in a chat, what the user asks; the reply is begun with the cue
    closing: ClassVar[str] = "."  # follows the answer in a worked example
    separator: ClassVar[str] = ""  # between the words of a value
    length: ClassVar[int] = 2  # words in a value
    shots: ClassVar[int] = 3  # worked examples by default
    filler: ClassVar[str] = "prose"  # by default
    earlier_values: ClassVar[int] = 0  # how often each key is set to something else first

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens

    @classmethod
    def templates(cls) -> list[str]:
        """All of its own text. No key or value is a word of it."""
        return [cls.intro, cls.source, cls.cue, cls.question, cls.closing, cls.separator]

    def choices(self, sources: int) -> int | None:
        """Among how many values a model can guess without doing the whole task, if that is not all in the row."""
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
    """With white space at its start, and none at its end."""
    template = template.rstrip()
    return template if not template or template[0].isspace() else f" {template}"


def seeded(*parts: object) -> random.Random:
    return random.Random("/".join(map(str, parts)))
