"""The probes that `--probe` knows by name."""

import itertools
from collections.abc import Iterator, Sequence

from ...errors import UsageError
from ...text.tokens import Ids, Tokens
from .probe import Payload, Probe, register_probe, seeded
from .words import NAMES

LINKS = 4  # in a query of two_hop: the one that it needs, and others that point to decoys


@register_probe("key_value")
class KeyValue(Probe):
    """Recall one fact among look-alike facts."""

    intro = "Remember the codes in these notes."
    source = " Code {key} = {value}."
    cue = " Code {key} ="
    question = " What is code {key}?"


@register_probe("code")
class Code(Probe):
    """Call a function with the parameters of its definition, among other code."""

    intro = "# Every function is called with the names of its own parameters\nimport math"
    source = "\n\ndef {key}(data, {value}):\n    return data"
    cue = "\n\nresult = {key}(data,"
    question = "\n\nCall {key} with its own parameter names."
    closing = ")\nassert result"
    separator = ","
    filler = "code"


@register_probe("full_copy")
class FullCopy(Probe):
    """Repeat a named list of five words."""

    intro = "Remember the lists in these notes."
    source = " List {key}: {value}."
    cue = " List {key}:"
    question = " Repeat list {key}."
    length = 5


@register_probe("selective_copy")
class SelectiveCopy(Probe):
    """Repeat the three words of a named list, leaving out the numbers between them."""

    intro = "Each list is repeated without its numbers."
    source = " List {key}: {value}."
    cue = " List {key}:"
    question = " Repeat list {key} without its numbers."
    length = 3
    shots = 6

    def value_ids(self, payload: Payload) -> Ids:
        rng, numbers = seeded(payload), self.tokens.equally_long([f" {digit}" for digit in range(10)])
        if not numbers:
            raise UsageError(f"the tokenizer of {self.tokens.name} has no digits, which {self.name} needs.")
        texts = [text for word in payload.words for text in (rng.choice(numbers), word)][1:]
        return [token for text in texts for token in self.tokens.piece(text)]


@register_probe("selective_list")
class SelectiveList(SelectiveCopy):
    """Repeat the three words in a named bag in order, without the numbers between them. It suits small models."""

    # Neither the cue nor the answer repeats the source, so that they do not invite a copy of all of it.
    intro = "Name the things in each bag, without numbers."
    source = " Bag {key} has {value}."
    cue = " Things in bag {key}:"
    question = " Name the things in bag {key}, without numbers."
    separator = ","


@register_probe("latest_value")
class LatestValue(Probe):
    """Recall the last of three values that a key was set to. The distance is the last one's."""

    intro = "Codes change. Remember the latest value of each."
    source = " Code {key} = {value}."
    cue = " Now code {key} ="
    question = " What is the latest value of code {key}?"
    earlier_values = 2

    def worked_examples(self, payloads: Sequence[Payload]) -> Ids:
        """Each key is first set to its neighbour's words, backwards."""
        pairs = zip(payloads, [*payloads[1:], *payloads[:1]], strict=True)
        earlier = [Payload(payload.key, neighbour.words[::-1]) for payload, neighbour in pairs]
        return [token for payload in earlier for token in self.source_ids(payload)] + super().worked_examples(payloads)


@register_probe("two_hop")
class TwoHop(Probe):
    """Follow a link from a name to a key, and recall that key's value. The query opens with four such links."""

    # .. Box apple holds river stone. .. | Tom owns box oak. Anna owns box apple. .. The box of Anna holds
    # The distance is that of the source, the farther of the two facts. The links open the query, and keep their place.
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
        """Write the worked examples in rounds, since they have only a few names, which no query uses."""
        ids: Ids = []
        for first in range(0, len(payloads), LINKS):
            owned = dict(zip(self._names, payloads[first : first + LINKS], strict=False))
            ids += [token for payload in owned.values() for token in self.source_ids(payload)]
            ids += [token for owner, payload in reversed(owned.items()) for token in self._link(owner, payload)]
            ids += self.solved_queries([Payload(owner, payload.words) for owner, payload in owned.items()])
        return ids

    def _link(self, owner: str, payload: Payload) -> Ids:
        return self.tokens.piece(owner) + self.fill(self.link, payload.key)
