"""What lies between the facts of a conversation: whole turns that come to an exact number of tokens."""

import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...errors import UsageError
from ...text.messages import Message, Tool, assistant, user
from ...text.template import Template, Unrenderable
from .conversation_probes import ACKNOWLEDGED
from .fillers import Filler, LookAlikes, Piece, Prose, WholeUnits
from .packing import SPARES, choose, total_length
from .probe import Payload, seeded
from .script import NOTE
from .turns import Turn
from .users_turns import with_texts

# Gives turns of exactly so many tokens. Those for different counts start alike, so that rows share their prefills.
Stream = Callable[[int], list[Turn]]
USUAL_TURN = 32  # tokens in a generated turn, where the facts have no turns whose length it could take
_FEWEST_WORDS = 3  # tokens of a generated turn's own text
_TRIES = 20
_MOST_DOCUMENT_TURNS = 10**5  # on one side of a block
_MOST_PASSED_OVER = 256  # of a user's turns that are longer than the gap, before the rest is generated


class RealTurns:
    """Turns of the user's own material, which are never cut."""

    tools: Sequence[Tool] = ()  # that they call
    samples: Sequence[list[Message]] = ()  # turns that show all that a template must be able to render

    def turns(self, template: Template, rng: random.Random, payloads: Sequence[Payload]) -> list[Iterator[Turn]]:
        """Give turns for before a block, and others for after it. None makes one of these payloads ambiguous."""
        raise NotImplementedError


class DocumentTurns(RealTurns):
    """The user and the assistant take turns to say the sentences of the user's documents."""

    def __init__(self, filler: WholeUnits) -> None:
        self._filler = filler

    def turns(self, template: Template, rng: random.Random, payloads: Sequence[Payload]) -> list[Iterator[Turn]]:
        filler, tokens = self._filler.without(payloads), template.tokens
        assert isinstance(filler, WholeUnits)

        def said(sentences: Iterator[Piece]) -> Iterator[Turn]:
            texts = (tokens.piece_text(sentence.ids).strip() for sentence in sentences)
            turns = (_rendered(template, [user(first), assistant(next(texts))]) for first in texts)
            return filter(None, itertools.islice(turns, _MOST_DOCUMENT_TURNS))

        return [said(filler.units(seeded(rng.random()))) for _ in range(2)]


class TurnFillers(NamedTuple):
    generated: Filler  # says what generated turns hold
    real: RealTurns | None = None


def turn_fillers(filler: Filler) -> TurnFillers:
    """Prose makes up whatever the user's own turns leave."""
    if isinstance(filler, LookAlikes):
        raise UsageError("--filler facts does not apply to conversations. Use another, and more --decoys.")
    if isinstance(filler, RealTurns):
        return TurnFillers(Prose(filler.probe), filler)
    if isinstance(filler, WholeUnits):
        return TurnFillers(Prose(filler.probe), DocumentTurns(filler))
    return TurnFillers(filler)


class TurnRenderer:
    """Renders each of a user's turns once, when it is first needed."""

    def __init__(self, template: Template, turns: Sequence[list[Message]]) -> None:
        self._rendered = functools.cache(lambda number: _rendered(template, turns[number]))

    def __call__(self, numbers: Iterable[int]) -> Iterator[Turn]:
        return filter(None, map(self._rendered, numbers))


def _rendered(template: Template, turn: list[Message]) -> Turn | None:
    """Give None for a turn that does not stand alone, such as one whose text merges with the header before it."""
    messages = with_texts(turn, template.tokens.without_markup)
    try:
        return Turn(messages, template.turn(messages), is_real=True)
    except Unrenderable:
        return None


class GeneratedTurns:
    """Turns of any length from `shortest` on. In each, the user or the assistant says a stretch of a filler."""

    def __init__(self, template: Template, filler: Filler, is_harmless: Callable[[str], bool] = bool) -> None:
        self._template, self._filler, self._is_harmless = template, filler, is_harmless
        word = " a"
        self._overheads = {
            say: len(template.turn(say(word))) - len(template.tokens.piece(word)) for say in (_by_user, _by_assistant)
        }
        self.shortest = max(self._overheads.values()) + _FEWEST_WORDS

    def turn(self, rng: random.Random, length: int) -> Turn:
        for _ in range(_TRIES):  # a text's last token may merge with the template's next
            say, overhead = rng.choice(list(self._overheads.items()))
            (pieces,) = self._filler.stretches(rng, [length - overhead])
            text = self._template.tokens.piece_text([token for piece in pieces for token in piece.ids])
            if self._is_harmless(text) and len(ids := self._template.turn(say(text))) == length:
                return Turn(say(text), ids)
        raise UsageError(f"this filler makes no turn of {length} tokens of {self._template.tokens.name}. Use another.")

    def stream(self, seed: object, length: int, *, odd_first: bool = False) -> Stream:
        """All turns have this length, apart from an odd one that makes up the count.

        With that one first, the turns for a count begin those for any count that is a whole number of turns more.
        """
        length = max(length, self.shortest)
        even = functools.cache(lambda number: self.turn(seeded(seed, "even", number), length))
        odd = functools.cache(lambda count: self.turn(seeded(seed, "odd", count), count))

        def exactly(count: int) -> list[Turn]:
            whole, left_over = divmod(count - self.shortest, length)
            evens, odd_one = list(map(even, range(whole))), odd(self.shortest + left_over)
            return [odd_one, *evens] if odd_first else [*evens, odd_one]

        return exactly


def real_stream(turns: Iterator[Turn], generated: Stream, shortest: int) -> Stream:
    """Take the user's turns in their order, and pick the last few for their length.

    What they leave is generated, in turns of at least `shortest` tokens, which never lie last if there is another.
    """
    taken: list[Turn] = []

    def exactly(count: int) -> list[Turn]:
        offered = list(_enough(taken, turns, count))
        chosen = choose(offered, count)
        if 0 < count - total_length(chosen) < shortest:
            chosen = choose(offered, count - shortest)
        left_over = count - total_length(chosen)
        return [*chosen[:-1], *(generated(left_over) if left_over else []), *chosen[-1:]]

    return exactly


def _enough(taken: list[Turn], turns: Iterator[Turn], count: int) -> Iterator[Turn]:
    """Yield the first turns that fit, with over `count` tokens and some spares, however many were `taken` before."""
    length, spares, passed_over = 0, SPARES, 0
    for place in itertools.count():
        if place == len(taken):
            taken.extend(itertools.islice(turns, 1))
        if place == len(taken) or not spares or passed_over == _MOST_PASSED_OVER:
            return
        if len(taken[place].ids) > count:
            passed_over += 1
            continue
        yield taken[place]
        length += len(taken[place].ids)
        spares -= length > count


def _by_user(text: str) -> list[Message]:
    return [user(NOTE + text), assistant(ACKNOWLEDGED)]


def _by_assistant(text: str) -> list[Message]:
    return [user("Go on."), assistant(f"Well:{text}")]
