"""How far back an agent reaches: from each identifier that the assistant uses to the last place where it occurred."""

import bisect
import hashlib
import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from ..progress import Bars
from ..text.counting import TokenCounter
from .conversations import ASSISTANT, SYSTEM, TOOL, USER
from .distances import BATCH_CHARACTERS
from .framing import Framing
from .identifiers import first_uses, last_ends, occurring_in
from .logs import Log, Text

HORIZON = 2**22  # characters, or about a million tokens. No context holds a source that lies farther back
STRETCH = 2 * HORIZON  # characters. A longer conversation is sampled in stretches
SAMPLED_CHARACTERS, SAMPLED_USES, SEED = 2**25, 50_000, 0
_TEXT_OVERHEAD = 100  # what a text costs beside its characters, so that a sample of very short ones is bounded too
ROLES = (TOOL, USER, SYSTEM, ASSISTANT, "other")


@dataclass
class Stretch:
    """A conversation or a part of a long one, after as much of the earlier text as may hold a source."""

    start: int  # in the characters of the conversation. The texts before it are only looked back at
    texts: list[Text] = field(default_factory=list)
    size: int = 0

    @property
    def has_begun(self) -> bool:
        """False while it has only earlier text, since the conversation may end before it."""
        return self.texts[-1].start >= self.start


class Use(NamedTuple):
    """Texts are given by their index in the stretch."""

    stretch: int
    text: int
    start: int
    identifier: str
    source_text: int


class Reach(NamedTuple):
    uses: pd.DataFrame
    with_source: int  # the uses in the sampled text, from which `uses` are drawn
    without_source: int  # the uses of identifiers that occur nowhere earlier
    characters: int  # of the whole log's texts
    sampled_characters: int
    sampled_conversations: int


class Place(NamedTuple):
    """Counts of the tokens of one text."""

    before: int  # those that end before an offset, or at it
    after: int  # those that begin at the offset, or after it


class PlaceCounter(TokenCounter):
    def count(self, texts: Sequence[str], offsets: Sequence[Iterable[int]]) -> Iterator[tuple[int, dict[int, Place]]]:
        """Yield the number of each text's tokens, and how many lie on each side of its offsets."""
        for encoding, own in zip(self._core.encode_batch(texts, add_special_tokens=False), offsets, strict=True):
            yield len(encoding), {offset: _place_in(encoding, offset) for offset in own}


def _place_in(encoding: Any, offset: int) -> Place:
    tokens, span_of = range(len(encoding)), encoding.token_to_chars
    before = bisect.bisect_right(tokens, offset, key=lambda token: span_of(token)[1])
    across = itertools.takewhile(lambda token: span_of(token)[0] < offset, tokens[before:])
    return Place(before, len(tokens) - before - len(list(across)))


def measure_reach(log: Log, counter: PlaceCounter, framing: Framing, bars: Bars) -> Reach:
    """Read all of the log, and measure all of it or a seeded sample."""
    stretches, characters = _sample_stretches(log, bars)
    uses, with_source, without_source = _sample_uses(stretches)
    rows: list[tuple[Any, ...]] = []
    for number, own in itertools.groupby(sorted(uses), lambda use: use.stretch):
        bars.show(log.data.name, "counting", number, len(stretches))
        rows += _rows(list(own), stretches[number].texts, counter, framing)
    bars.drop(log.data.name)
    names = ["conversation", "message", "place", "identifier", "source_message", "source_role"]
    table = pd.DataFrame(rows, columns=[*names, "distance", "messages_between", "turns_between"])
    sampled = sum(len(text.text) for stretch in stretches for text in stretch.texts if text.start >= stretch.start)
    conversations = len({stretch.texts[0].conversation for stretch in stretches})
    return Reach(table, with_source, without_source, characters, sampled, conversations)


def _sample_stretches(log: Log, bars: Bars) -> tuple[list[Stretch], int]:
    """Give the stretches that rank first by a hash of their number, in the log's order, and count its text."""
    kept: dict[tuple[int, int], Stretch] = {}
    heap: list[tuple[int, tuple[int, int]]] = []
    characters, size, bar = 0, 0, -(2**64)  # the last is the best rank that was turned away
    for count, text in enumerate(log.texts()):
        if count % 1000 == 0:
            bars.show(log.data.name, "reading", int(100 * log.share), 100)
        characters += len(text.text)
        for number in range(text.start // STRETCH, (text.start + len(text.text) + HORIZON) // STRETCH + 1):
            if (key := (text.conversation, number)) not in kept:
                if (rank := _rank(key)) <= bar:
                    continue
                kept[key] = Stretch(number * STRETCH)
                heapq.heappush(heap, (rank, key))
            kept[key].texts.append(text)
            kept[key].size += len(text.text) + _TEXT_OVERHEAD
            size += len(text.text) + _TEXT_OVERHEAD
        while size > SAMPLED_CHARACTERS and any(kept[key].has_begun for _, key in itertools.islice(heap, 1, None)):
            bar, key = heapq.heappop(heap)
            size -= kept.pop(key).size
    return [stretch for _, stretch in sorted(kept.items()) if stretch.has_begun], characters


def _rank(key: tuple[int, int]) -> int:
    return -int.from_bytes(hashlib.blake2b(f"{SEED}/{key}".encode(), digest_size=8).digest())


def _sample_uses(stretches: list[Stretch]) -> tuple[list[Use], int, int]:
    """Draw evenly from the uses that have a source. Count those too, and the others."""
    drawn: list[Use] = []
    rng, with_source, without_source = random.Random(SEED), 0, 0
    for number, stretch in enumerate(stretches):
        for index, start, identifier, source in _uses_in(stretch):
            if source is None:
                without_source += 1
                continue
            with_source += 1
            if len(drawn) < SAMPLED_USES:
                drawn.append(Use(number, index, start, identifier, source))
            elif (replaced := rng.randrange(with_source)) < SAMPLED_USES:
                drawn[replaced] = Use(number, index, start, identifier, source)
    return drawn, with_source, without_source


def _uses_in(stretch: Stretch) -> Iterator[tuple[int, int, str, int | None]]:
    """Yield the text and the offset of each use, its identifier, and the text of its source if it has one."""
    last: dict[str, int] = {}  # the text in which each identifier last occurred, in an earlier message
    for _, message in itertools.groupby(enumerate(stretch.texts), lambda each: each[1].message):
        of_message: dict[str, int] = {}
        for index, text in message:
            is_measured = text.role == ASSISTANT and text.is_new and text.start >= stretch.start
            uses = first_uses(text.text, is_arguments=text.is_arguments) if is_measured else {}
            for identifier, start in uses.items():
                if identifier not in of_message:
                    source = last.get(identifier)
                    is_near = source is not None and text.start - stretch.texts[source].start <= HORIZON
                    yield index, start, identifier, source if is_near else None
            of_message |= dict.fromkeys(occurring_in(text.text), index)
        last |= of_message


def _rows(uses: list[Use], texts: list[Text], counter: PlaceCounter, framing: Framing) -> Iterator[tuple[Any, ...]]:
    recalled: dict[int, set[str]] = defaultdict(set)
    offsets: dict[int, set[int]] = defaultdict(set)
    for use in uses:
        recalled[use.source_text].add(use.identifier)
        offsets[use.text].add(use.start)
    ends = {index: last_ends(texts[index].text, identifiers) for index, identifiers in recalled.items()}
    for index, own in ends.items():
        offsets[index].update(own.values())

    spans, places, passed = dict[int, tuple[int, int]](), dict[int, dict[int, Place]](), 0  # by the index of a text
    for batch in _batches(range(min(offsets), max(offsets) + 1), texts):
        counts = counter.count([texts[index].text for index in batch], [offsets.get(index, ()) for index in batch])
        for index, (tokens, places[index]) in zip(batch, counts, strict=True):
            start = passed + (framing.between(texts[index - 1], texts[index]) if spans else 0)
            passed = start + tokens
            spans[index] = start, passed

    for use in uses:
        text, source = texts[use.text], texts[use.source_text]
        distance = places[use.source_text][ends[use.source_text][use.identifier]].after
        distance += spans[use.text][0] - spans[use.source_text][1] + places[use.text][use.start].before
        role = source.role if source.role in ROLES else ROLES[-1]
        between = distance, text.message - source.message - 1, text.turn - source.turn
        yield text.conversation, text.message, text.place, use.identifier, source.message, role, *between


def _batches(indices: range, texts: list[Text]) -> Iterator[list[int]]:
    return (list(batch) for _, batch in itertools.groupby(indices, lambda i: texts[i].start // BATCH_CHARACTERS))
