"""A link says whose a box is, and the source says what the box holds. The question names only the owner.

    .. Box apple holds river stone. .. | Tom owns box oak. Anna owns box apple. .. The box of Anna holds

The distance is that of the source, the farther of the two facts. The links open the query, and so keep their place.
"""

import itertools
from collections.abc import Iterator, Sequence

from ..errors import UsageError
from ..text.tokens import Ids, Tokens
from .probe import Payload, Probe, register_probe, seeded
from .words import NAMES

LINKS = 4  # in a query: the one that it needs, and others that point to decoys


@register_probe("two_hop")
class TwoHop(Probe):
    """Follow a link from a name to a key, and recall that key's value. The query opens with four such links."""

    intro = "Remember who owns each box, and what it holds."
    source = " Box {key} holds {value}."
    link = " owns box {key}."  # after a name
    cue = " The box of {key} holds"  # here and in the question, the key is a name
    question = " What does the box of {key} hold?"

    def __init__(self, tokens: Tokens) -> None:
        super().__init__(tokens)
        self._names = tokens.equally_long([f" {name}" for name in NAMES])
        if len(self._names) < 2 * LINKS:
            raise UsageError(f"the tokenizer of {tokens.name} knows too few English names to build two_hop.")

    def choices(self, sources: int) -> int | None:
        return min(LINKS, sources) if sources > 1 else None

    def query_ids(self, payload: Payload, others: Iterator[Payload]) -> Ids:
        linked = [payload, *itertools.islice(others, LINKS - 1)]
        rng = seeded(linked)
        owners = rng.sample(self._names[LINKS:], LINKS)
        links = [self._link(owner, each) for owner, each in zip(owners, linked, strict=True)]
        rng.shuffle(links)
        return [*itertools.chain(*links), *super().query_ids(Payload(owners[0], payload.words), others)]

    def worked_examples(self, payloads: Sequence[Payload]) -> Ids:
        """In rounds, since they have only a few names, which no query uses."""
        ids: Ids = []
        for first in range(0, len(payloads), LINKS):
            owned = dict(zip(self._names, payloads[first : first + LINKS], strict=False))
            ids += [token for payload in owned.values() for token in self.source_ids(payload)]
            ids += [token for owner, payload in reversed(owned.items()) for token in self._link(owner, payload)]
            ids += self.solved_queries([Payload(owner, payload.words) for owner, payload in owned.items()])
        return ids

    def _link(self, owner: str, payload: Payload) -> Ids:
        return self.tokens.piece(owner) + self.fill(self.link, payload.key)
