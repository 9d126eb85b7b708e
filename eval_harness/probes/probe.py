"""What a probe is: the wording of a keyed source, and of the query that asks for it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from distgen_hf.model.options import Component, Registry

from ..text.tokens import Ids, Tokens


@dataclass(frozen=True)
class Payload:
    """One thing to recall. Each word starts with its space."""

    key: str
    words: tuple[str, ...]


class Probe(Component):
    """Templates have `{key}` and `{value}` in them. A value is `length` words.

    A template starts with white space and ends in a word or a full stop. Tokenizers do not merge across such joins,
    so rows built from pieces are the rows that the model would get from their text.
    """

    intro: ClassVar[str]  # opens the row
    source: ClassVar[str]
    cue: ClassVar[str]  # the answer follows it at once
    question: ClassVar[str]  # in a chat, what the user asks; the reply is begun with the cue
    closing: ClassVar[str] = "."  # follows the answer in a worked example
    separator: ClassVar[str] = ""  # between the words of a value
    length: ClassVar[int]
    shots: ClassVar[int] = 0  # worked examples by default
    filler: ClassVar[str] = "prose"

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens

    def answer_ids(self, payload: Payload) -> Ids:
        between = self.tokens.piece(self.separator)
        return [token for word in payload.words for token in (*between, *self.tokens.piece(word))][len(between) :]

    def value_ids(self, payload: Payload) -> Ids:
        """The value as the source shows it."""
        return self.answer_ids(payload)

    def source_ids(self, payload: Payload) -> Ids:
        before, _, after = self.source.partition("{value}")
        return self._fill(before, payload) + self.value_ids(payload) + self._fill(after, payload)

    def query_ids(self, payload: Payload) -> Ids:
        if not self.tokens.chat:
            return self._fill(self.cue, payload)
        return self._fill(self.question + self.tokens.turn + self.cue.lstrip(), payload)

    def worked_examples(self, payloads: Sequence[Payload]) -> Ids:
        """All the sources, then their solved queries in another order, so that they teach no shortcut by place."""
        ids = [token for payload in payloads for token in self.source_ids(payload)]
        for payload in (*payloads[1::2], *payloads[::2]):
            ids += self._fill(self.cue, payload) + self.answer_ids(payload) + self.tokens.piece(self.closing)
        return ids

    def _fill(self, template: str, payload: Payload) -> Ids:
        first, *others = (self.tokens.piece(part) for part in template.split(" {key}"))
        return first + [token for part in others for token in self.tokens.piece(payload.key) + part]


PROBES = Registry("probe", Probe)
register_probe = PROBES.register


def seeded(*parts: object) -> random.Random:
    return random.Random("/".join(map(str, parts)))
