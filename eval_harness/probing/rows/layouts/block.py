"""The block layout: facts side by side, each asked for from its own cut, exactly the distance after it.

    opening  filler ......... [f1 f2 f3 f4] filler ...... |q1   |q2   |q3   |q4      a near distance
    opening  filler . [f1 f2 f3 f4] filler .............. |q1   |q2   |q3   |q4      a far one

Only the block moves, so every distance has the same facts, slots, decoys in between and query positions. With the
source anchored, the block stays near the row's start and the cuts move.

At a very short distance the facts after an early slot do not fit before its cut. At a very long one the block runs into
the worked examples, and then the facts before a late slot do not fit into the row. Such a distance is exposed, and its
examples take turns in the slots that remain.
"""

import copy
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ....analysis.ladder import Condition
from ....errors import UsageError
from ....text.rows import Branch, Context
from ..fillers import Filler, LookAlikes, Piece
from ..probe import MAX_SOURCES, Probe, seeded
from .layout import Arrangement, Layout, count_look_alikes, each_source_alone, register_layout, with_only, write_pieces
from .records import RecordBlock

if TYPE_CHECKING:
    from ..options import ProbeOptions

LEAST_STEP = 16  # tokens, between the distances of a default grid
USUAL_SIZES = (8, 4, 2)  # of a block. It takes the first that leaves half of the row for distances to vary in


class Placement(NamedTuple):
    """All that a context's tokens take from a distance. Distances with the same placement share a context."""

    slots: range  # that can be asked for, from 0
    before: int  # tokens of filler before the block
    joint: int  # tokens of filler just after it, from where on the filler's stretches end at the cuts


@register_layout("block")
class Block(Layout):
    """Facts lie side by side, and only their distance changes."""

    of_records = RecordBlock
    default_examples = 64  # which make eight blocks

    def __init__(self, probe: Probe, options: "ProbeOptions", context_length: int) -> None:
        super().__init__(probe, options, context_length)
        self.size = self._choose_size()
        self._room = self._room_for(self.size)
        self.largest = self._room - self.source_length
        self.spacing = max(self.source_length, LEAST_STEP)
        self.unexposed = self._unexposed_with(self.size)
        # From a fact's length further on, whole sentences precede even the first cut.
        self.grid_span = range(self.unexposed.start + self.source_length, self.unexposed.stop)

    def _keys_needed(self) -> int:
        return MAX_SOURCES

    def count_contexts(self, distances: Sequence[int]) -> int:
        turns = sum(math.ceil(self.size / len(placement.slots)) for placement in self._placements(distances))
        return turns * math.ceil(self.options.examples / self.size)

    def facts(self, distances: Sequence[int]) -> dict[str, Any]:
        """A guesser that always takes one slot is right as often as that slot is asked for."""
        examples, slot_counts = self.options.examples, [len(self._slots(distance)) for distance in distances]
        slots = self.size if self.size in slot_counts else min(slot_counts)
        by_place = examples / math.ceil(examples / slots) if self.size > 1 else None
        return self._facts(min(filter(None, [by_place, self.probe.choices(self.size)]), default=None))

    def arrange(self, distances: Sequence[int]) -> Arrangement:
        placements, contexts = self._placements(distances), list[Context]()
        for block in range(math.ceil(self.options.examples / self.size)):
            contexts += self._contexts(block, placements, first_number=len(contexts))
        exposed = [distance for distance in distances if distance not in self.unexposed]
        return Arrangement(contexts, self.size - 1, count_look_alikes(contexts, self.size - 1), exposed)

    def arrange_under(self, condition: Condition, distances: Sequence[int]) -> Arrangement:
        if isinstance(self._filler, LookAlikes):
            raise UsageError("the filler facts would leave no source alone. Use another --filler, and more --decoys.")
        whole, contexts = self.arrange(distances), list[Context]()
        for context in whole.contexts:
            if condition.is_short:
                start = min(len(self._opening) + self._margin(self.size), context.spans[0][0])
                context = context.spliced(start, context.spans[0][0], [])
            if condition.is_alone:
                rng, lengths = seeded(self.options.seed, "blanks", context.block), [b - a for a, b in context.spans]
                stretches = self._filler.stretches(rng, lengths)
                blanks = [[token for piece in pieces for token in piece.ids] for pieces in stretches]
                contexts += each_source_alone(context, blanks)
            else:
                contexts.append(context)
        return Arrangement(contexts, 0, 0, []) if condition.is_alone else replace(whole, contexts=contexts)

    def arrange_rows(self, rows: Collection[tuple[int, int]]) -> list[Context]:
        contexts: list[Context] = []
        for block in dict.fromkeys(example // self.size for example, _ in rows):
            distances = sorted({distance for example, distance in rows if example // self.size == block})
            for context in self._contexts(block, self._placements(distances), first_number=0):
                contexts += with_only(context, lambda branch: (branch.example, branch.distance) in rows)
        return contexts

    def at_length(self, context_length: int) -> "Block":
        if context_length == self.context_length:
            return self
        return Block(self.probe, self.options.model_copy(update={"decoys": self.size - 1}), context_length)

    def with_examples(self, count: int) -> "Block":
        fewer = copy.copy(self)
        fewer.options = self.options.model_copy(update={"examples": count})
        return fewer

    def _choose_size(self) -> int:
        """The number of facts in a block. It never depends on the distances."""
        asked = 0 if self.options.isolated and self.options.decoys is None else self.options.decoys
        keys_for = 2 * self._payloads.capacity // (2 + self.probe.earlier_values)  # each fact has a control too
        fitting = [size for size in range(2, keys_for + 1) if self._unexposed_with(size)]
        if asked is None:
            half = (self._end - len(self._opening)) // 2
            leaving_half = [size for size in USUAL_SIZES if size in fitting and len(self._unexposed_with(size)) >= half]
            return max(leaving_half, default=min(fitting, default=1))
        if asked and asked + 1 not in fitting:
            where = f"a block of {self.probe_name} at context length {self.context_length}"
            raise UsageError(f"--decoys {asked}: at most {max(fitting, default=1) - 1} fit {where}.")
        return asked + 1

    def _room_for(self, size: int) -> int:
        """The tokens that the facts and the filler share. Earlier values travel just before the block."""
        return self._end - len(self._opening) - size * self.probe.earlier_values * self.source_length

    def _margin(self, size: int) -> int:
        """The least filler before a block. Without any, it would read as a part of the worked examples."""
        return size // 2 * self.source_length

    def _unexposed_with(self, size: int) -> range:
        farthest = self._room_for(size) - size * self.source_length - self._margin(size)
        return range((size - 1) * self.source_length, farthest + 1)

    def _slots(self, distance: int) -> range:
        most_after = distance // self.source_length
        most_up_to_the_source = (self._room - distance) // self.source_length
        return range(max(self.size - 1 - most_after, 0), min(self.size, most_up_to_the_source))

    def _placements(self, distances: Sequence[int]) -> dict[Placement, list[int]]:
        """Nearest first, so that each context starts like the one before it for as long as it can."""
        length, placements = self.source_length, defaultdict(list)
        for distance in distances:
            slots = self._slots(distance)
            spare = self._room - distance - slots.stop * length
            before = spare if self.options.anchor == "query" else min(spare, self._margin(self.size))
            up_to_first_cut = distance - (self.size - 1 - slots.start) * length
            joint = min(up_to_first_cut, length + distance % length)
            placements[Placement(slots, before, joint)].append(distance)
        return placements

    def _contexts(self, block: int, placements: dict[Placement, list[int]], first_number: int) -> list[Context]:
        """One block's. They depend neither on the other blocks nor on which other distances there are."""
        size, length, seed = self.size, self.source_length, self.options.seed
        payloads = self._payloads.others([], 2 * size, f"block {block}")
        facts, absent = payloads[:size], payloads[size:]
        sources = [self._source(fact) for fact in facts]
        earlier = [self._source(each) for each in self._earlier_values(block, facts, absent)]
        queries = [self._query_and_answer(fact, facts, f"others {block}") for fact in facts]
        controls = [self._query_and_answer(each, facts, f"others {block}") for each in absent]
        filler = BlockFiller(self._filler, seeded(seed, "filler", block), self._room - size * length, length)

        contexts, nearest = list[Context](), min(map(min, placements.values()))
        for placement, distances in placements.items():
            before, after = filler.around_block(placement.before, placement.joint)
            start = len(self._opening) + placement.before + len(earlier) * length
            for slot_of in self._turns(block, placement.slots):
                context = Context(first_number + len(contexts), [], [], [], [], shares_start=True, block=block)
                write_pieces(context, [Piece(self._opening), *before, *earlier, *_in_slots(sources, slot_of), *after])
                for fact, slot in slot_of.items():
                    example, span = block * size + fact, (start + slot * length, start + (slot + 1) * length)
                    for distance in distances if example < self.options.examples else ():
                        cut = span[1] + distance
                        context.branches.append(Branch(example, distance, span, cut, *queries[fact], slot=slot + 1))
                        if distance == nearest:
                            context.branches.append(Branch(example, None, None, cut, *controls[fact]))
                contexts.append(context)
        return contexts

    def _turns(self, block: int, slots: range) -> Iterator[dict[int, int]]:
        """For each context, the slot of every fact whose turn it is to be asked for.

        The slots are shuffled, so that the examples of a last, partial block do not always take the earliest.
        """
        shuffled = seeded(self.options.seed, "slots").sample(slots, len(slots))
        first = block * self.size
        asked = range(min(self.size, self.options.examples - first))
        for turn in range(0, len(asked), len(slots)):
            facts = range(turn, min(turn + len(slots), self.size))
            yield {fact: shuffled[(first + fact) % len(slots)] for fact in facts}


def _in_slots(sources: list[Piece], slot_of: dict[int, int]) -> list[Piece]:
    """The facts that have no slot of their own fill the others, in order."""
    placed = {slot: sources[fact] for fact, slot in slot_of.items()}
    others = (source for fact, source in enumerate(sources) if fact not in slot_of)
    return [placed[slot] if slot in placed else next(others) for slot in range(len(sources))]


class BlockFiller:
    """`total` tokens, in stretches of a fact's length, so that every cut falls between two stretches.

    The same stretches open the row, and end it, wherever the block lies. One of an odd length on each side of the block
    makes up the count.
    """

    def __init__(self, filler: Filler, rng: random.Random, total: int, length: int) -> None:
        self._total, self._length = total, length
        odd_lengths, count = range(2 * length), total // length
        stretches = filler.stretches(rng, [*odd_lengths, *odd_lengths, *[length] * count])
        self._odd = stretches[: len(odd_lengths)]
        self._joints = stretches[len(odd_lengths) : 2 * len(odd_lengths)]
        self._even = stretches[2 * len(odd_lengths) :]

    def around_block(self, before: int, joint: int) -> tuple[list[Piece], list[Piece]]:
        """The `before` tokens up to the block, and the rest, whose first stretch has `joint` tokens.

        No stretch occurs twice, provided that `before` or the rest after its joint is a whole number of them.
        """
        odd = min(before, self._length + before % self._length)
        opening = self._even[: (before - odd) // self._length]
        count, left_over = divmod(self._total - before - joint, self._length)
        ending = self._even[len(self._even) - count :]
        return _joined([*opening, self._odd[odd]]), _joined([self._joints[joint], *ending, self._odd[left_over]])


def _joined(stretches: list[list[Piece]]) -> list[Piece]:
    return list(itertools.chain.from_iterable(stretches))
