"""The block layout of a conversation: facts are equally long turns side by side, and cuts lie between turns.

    opening  filler ......... [t1 t2 t3 t4] filler ...... |q1   |q2   |q3   |q4      a near distance
    opening  filler . [t1 t2 t3 t4] filler .............. |q1   |q2   |q3   |q4      a far one

The distance runs from the end of the text that holds the value to the start of the question's text. So it counts the
rest of the source's turn and the template's own tokens. Only distances at which the whole block fits are offered, and
none is exposed.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ....analysis.ladder import LONG, Condition
from ....errors import UsageError
from ....text.rows import Context
from ....text.template import Template
from ..fillers import Filler
from ..packing import total_length
from ..probe import Payload, Probe, seeded
from ..script import script_of
from ..turn_fillers import USUAL_TURN, GeneratedTurns, Stream, TurnFillers, real_stream, turn_fillers
from ..turns import Asked, Draft, Fact, Turn, contexts_of, require_whole
from .block import LEAST_STEP, Block
from .layout import Arrangement

if TYPE_CHECKING:
    from ..options import ProbeOptions

Row = tuple[int, int]  # an example's number, and a distance
Source = tuple[int, Fact]  # with the index of its turn


class Material(NamedTuple):
    """What the rows of one block are made of."""

    facts: list[Payload]  # by slot
    absent: list[Payload]  # what the controls ask for
    turns: list[Turn]  # that state the facts, after any that set the same keys to other values first
    before: Stream  # of the filler before the block
    after: Stream


class ConversationBlock(Block):
    """A probe's facts in turns of a conversation."""

    def __init__(
        self, probe: Probe, options: "ProbeOptions", context_length: int, filler: Filler | None = None
    ) -> None:
        self._script = script_of(probe)
        super().__init__(probe, options, context_length, filler)
        self.grid_span, self.spacing = self.unexposed, LEAST_STEP
        self.nearest, self.largest = self.unexposed.start, self.unexposed.stop - 1

    def _payload_words(self) -> list[str]:
        """Give the most words that make equally long turns, since a call's arguments have a key without its space."""
        words = self._fillers.generated.payload_words()
        if not self._script.tools:
            return words
        template, by_length = self._template, defaultdict(list)
        for word in words:
            by_length[len(template.turn(self._script.turn(Payload(f" {word}", (" a",)))))].append(word)
        return max(by_length.values(), key=len)

    def _measure(self, sample: Payload) -> None:
        self._generated = GeneratedTurns(self._template, self._fillers.generated)
        self._opening_messages = self._script.opening(self._payloads.shots)
        self._opening = self._template.opening(self._opening_messages)
        turn, asked = self._turn(sample), self._ask(sample, [], "sample")
        self.source_length, self._tail = len(turn.ids), len(turn.ids) - turn.facts[0].span[1]
        self._end = self.context_length - len(asked.query + asked.answer)

    @functools.cached_property
    def _fillers(self) -> TurnFillers:
        return turn_fillers(self._filler)

    @functools.cached_property
    def _template(self) -> Template:
        script, real = self._script, self._fillers.real
        sample = Payload(" apple", (" stone",) * self.probe.length)
        turns = [script.turn(sample), *(real.samples if real else ())]
        by_name = {each["function"]["name"]: each for each in (*(real.tools if real else ()), *script.tools)}
        tools = list(by_name.values())
        return Template.choose(
            self.tokens, tools, script.opening([sample]), turns, as_text=self.options.roles == "text"
        )

    def count_contexts(self, distances: Sequence[int]) -> int:
        return math.ceil(self.options.examples / (1 if self._fillers.real else self.size)) * len(distances)

    def arrange_rows(self, rows: Collection[Row]) -> list[Context]:
        return self._rows(rows, LONG, controls_at=None)

    def _all_contexts(self, distances: Sequence[int], condition: Condition | None = None) -> list[Context]:
        rows = list(itertools.product(range(self.options.examples), distances))
        return self._rows(rows, condition or LONG, controls_at=distances[0])

    def _slots(self, distance: int) -> range:
        return range(self.size)

    def _unexposed_with(self, size: int) -> range:
        """Give the distances that leave a turn of filler on each side of a block, whichever slot is asked for."""
        shortest, length = self._generated.shortest, self.source_length
        farthest = self._tail + self._room_for(size) - size * length - shortest
        return range(self._tail + (size - 1) * length + shortest, farthest + 1)

    def _turn(self, payload: Payload) -> Turn:
        messages = self._script.turn(payload)
        span = self._template.span_in_turn(messages, self._script.place(payload, messages))
        return Turn(messages, self._template.turn(messages), (Fact(self.probe.answer_ids(payload), span),))

    def _ask(self, payload: Payload, shown: list[Payload], purpose: str) -> Asked:
        question = self._script.question(payload, self._others(payload, shown, purpose))
        return Asked(question, self._template.query(*question), self.probe.answer_ids(payload))

    def _rows(self, rows: Collection[Row], condition: Condition, controls_at: int | None) -> list[Context]:
        """A row depends neither on the other blocks nor on which other rows there are."""
        # The slots are shuffled, so that the examples of a last, partial block do not always take the earliest.
        slots = seeded(self.options.seed, "slots").sample(range(self.size), self.size)
        by_block = defaultdict(list)
        for example, distance in rows:
            by_block[example // self.size].append((distance, slots[example % self.size], example))
        contexts: list[Context] = []
        for block, own in by_block.items():
            of_block = list(self._block(block, sorted(own), condition, controls_at))
            require_whole(of_block)
            contexts += of_block
        return [replace(context, number=number) for number, context in enumerate(contexts)]

    def _block(
        self, block: int, rows: list[tuple[int, int, int]], condition: Condition, controls_at: int | None
    ) -> Iterator[Context]:
        """Rows come by distance and then by slot, so that each starts like the one before it for as long as it can."""
        material = self._material(block)

        @functools.cache
        def ask(payload: Payload) -> Asked:
            asked = self._ask(payload, material.facts, f"others {block}")
            self._require_length("queries", asked.query + asked.answer, self.context_length - self._end)
            return asked

        for distance, own in itertools.groupby(rows, lambda row: row[0]):
            drafts = []
            for _, slot, example in own:
                turns, source = self._row(material, slot, distance, condition)
                drafts.append(Draft(example, turns, ask(material.facts[slot]), source, slot + 1))
                if distance == controls_at:
                    drafts.append(Draft(example, turns, ask(material.absent[slot])))
            length = self.context_length - (self.largest - distance if condition.is_short else 0)
            yield from contexts_of(self._template, drafts, length, block, has_real_filler=bool(self._fillers.real))

    def _material(self, block: int) -> Material:
        payloads = self._payloads.others([], 2 * self.size, f"block {block}")
        facts, absent = payloads[: self.size], payloads[self.size :]
        earlier, seed = self._earlier_values(block, facts, absent), f"{self.options.seed} filler {block}"
        streams = self._generated_streams(seed)
        if real := self._fillers.real:
            halves = real.turns(self._template, seeded(seed), [*self._payloads.shots, *payloads, *earlier])
            streams = [real_stream(*each, self._generated.shortest) for each in zip(halves, streams, strict=True)]
        return Material(facts, absent, self._fact_turns([*earlier, *facts]), *streams)

    def _generated_streams(self, seed: str) -> list[Stream]:
        """Turns as long as a fact's let the rows of all slots share one context."""
        stream = functools.partial(self._generated.stream, length=self.source_length)
        return [stream(f"{seed} before"), stream(seed, odd_first=True)]

    def _fact_turns(self, payloads: list[Payload]) -> list[Turn]:
        turns = list(map(self._turn, payloads))
        for turn in turns:
            self._require_length("sources", turn.ids, self.source_length)
        return turns

    def _row(self, material: Material, slot: int, distance: int, condition: Condition) -> tuple[list[Turn], Source]:
        block = material.turns
        place = len(block) - self.size + slot
        (fact,) = block[place].facts
        is_at_start = self.options.anchor == "source" or condition.is_short
        before = material.before(self._generated.shortest + (0 if is_at_start else self.largest - distance))
        after = material.after(distance - (total_length(block[place:]) - fact.span[1]))
        if condition.is_alone:
            rng = seeded(self.options.seed, "blanks", material.facts)
            blanks = [self._generated.turn(rng, len(turn.ids)) for turn in block]
            block = [*blanks[:place], block[place], *blanks[place + 1 :]]
        opening = Turn(self._opening_messages, self._opening)
        return [opening, *before, *block, *after], (1 + len(before) + place, fact)


class SystemPromptBlock(ConversationBlock):
    """The facts lie side by side in the system prompt. Only the query can move, and the prompt grows with it."""

    def facts(self, distances: Sequence[int]) -> dict[str, Any]:
        return super().facts(distances) | {"anchor": "source", "in_system_prompt": True}

    def count_contexts(self, distances: Sequence[int]) -> int:
        return self.options.examples * len(distances)

    def arrange_under(self, condition: Condition, distances: Sequence[int]) -> Arrangement:
        raise self._cannot_vary_length("explain")

    def at_length(self, context_length: int) -> Block:
        if context_length != self.context_length:
            raise self._cannot_vary_length("a search over the length")
        return self

    def _cannot_vary_length(self, what: str) -> UsageError:
        problem = f"{what} varies the length apart from the distance, which a rule in the system prompt does not allow"
        return UsageError(f"--probe {self.probe_name}: {problem}. Use --probe instruction.")

    def _measure(self, sample: Payload) -> None:
        super()._measure(sample)
        (opening,) = self._fact_turns([sample])
        self.source_length = len(opening.ids) - len(self._opening)
        self._tail = len(opening.ids) - opening.facts[0].span[1]

    def _unexposed_with(self, size: int) -> range:
        """No filler precedes the block."""
        span = super()._unexposed_with(size)
        return range(span.start, span.stop + self._generated.shortest)

    def _generated_streams(self, seed: str) -> list[Stream]:
        return [self._generated.stream(seed, USUAL_TURN)] * 2

    def _fact_turns(self, payloads: list[Payload]) -> list[Turn]:
        messages = self._script.opening(self._payloads.shots, payloads)
        spans = [self._template.span_in_opening(messages, self._script.place(each, messages)) for each in payloads]
        facts = map(Fact, map(self.probe.answer_ids, payloads), spans)
        return [Turn(messages, self._template.opening(messages), tuple(facts))]

    def _row(self, material: Material, slot: int, distance: int, condition: Condition) -> tuple[list[Turn], Source]:
        (opening,) = material.turns
        self._require_length("system prompts", opening.ids, len(self._opening) + self.size * self.source_length)
        fact = opening.facts[slot]
        return [opening, *material.after(distance - (len(opening.ids) - fact.span[1]))], (0, fact)
