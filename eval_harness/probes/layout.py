"""Rows of exactly the context length, with sources at exactly the distances. Nothing is ever truncated.

    anchor query:   opening .. decoy .. source .. source .. source .. decoy .. | query answer
    anchor source:  opening decoy source decoy .. | query answer .. | query answer ..

With the query anchored, each distance has a source of its own and all queries follow the whole context. With the
source anchored there is one, and each query cuts in at its own distance from it.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..text.rows import Branch, Context
from .fillers import make_filler
from .options import ProbeOptions
from .payloads import Payloads
from .probe import Payload, Probe, seeded

GUARDS = 2  # decoys that no query asks for, one before all sources and one after, where there is room


@dataclass(frozen=True)
class Arrangement:
    contexts: list[Context]
    decoys: int  # other sources that every query faces
    paired: bool  # every distance meets the same examples

    @property
    def exposed(self) -> list[int]:
        """The distances whose source is always the first or always the last, so that it is found without its key."""
        places = defaultdict(set)
        for context in self.contexts:
            for branch in context.branches:
                if branch.distance is not None:
                    places[branch.distance].add(context.candidates.index(branch.answer))
        return sorted(d for d, seen in places.items() if self.decoys and seen in ({0}, {self.decoys}))


class Layout:
    """One probe, in one model's tokens, at one context length."""

    def __init__(self, probe: Probe, options: ProbeOptions, context_length: int) -> None:
        self.probe, self.options, self.context_length = probe, options, context_length
        self.name, self.tokens, self.filler_name = probe.name, probe.tokens, Path(options.filler or probe.filler).name
        self.shots = probe.shots if options.shots is None else options.shots
        self._filler = make_filler(options.filler or probe.filler, probe.tokens)
        self._payloads = Payloads(probe, shots=self.shots, seed=options.seed)
        self._opening = probe.tokens.opening(probe.intro) + probe.worked_examples(self._payloads.shots)

        (sample,) = self._payloads.ring(1)
        self.source_length = self.spacing = len(probe.source_ids(sample))
        self._end = context_length - len(probe.query_ids(sample)) - len(probe.answer_ids(sample))
        self._room = self._end - len(self._opening)  # for sources and filler
        reserved = self._anchored_decoys() if options.anchor == "source" else 0
        self.largest = self._room - self.source_length * (1 + reserved)

    def roomy_largest(self) -> int:
        """The largest distance that leaves room for a decoy before its source."""
        return min(self.largest, self._room - 2 * self.source_length)

    def contexts_per_example(self, distances: Sequence[int]) -> int:
        return len(
            self._by_room_for_a_decoy(distances) if self.options.anchor == "source" else self._share(distances)[0]
        )

    def arrange(self, distances: Sequence[int]) -> Arrangement:
        """`distances` are sorted, and at most `largest`."""
        return self._anchor_source(distances) if self.options.anchor == "source" else self._anchor_query(distances)

    def facts(self, distances: Sequence[int]) -> dict[str, Any]:
        return {"examples": self.options.examples}

    def _anchored_decoys(self) -> int:
        return (0 if self.options.isolated else GUARDS) if self.options.decoys is None else self.options.decoys

    def _anchor_query(self, distances: Sequence[int]) -> Arrangement:
        options = self.options
        groups, sources = self._share(distances)
        starts = [self._starts(group) for group in groups]
        free = [self._free_places(taken) for taken in starts]

        # Context e holds example e + j at its jth distance, so every example visits every distance.
        ring = self._payloads.ring(max(options.examples, *map(len, groups)))
        paired, contexts = len(ring) == options.examples, list[Context]()
        for turn in range(options.examples):
            for group, source_starts, decoy_starts in zip(groups, starts, free, strict=True):
                *examples, following = ((turn + j) % len(ring) for j in range(len(group) + 1))
                shown = [ring[example] for example in examples]
                branches = [
                    self._branch(ring[example], example if paired else turn, self._end, start)
                    for example, start in zip(examples, source_starts, strict=True)
                ]
                # The control asks for the ring's next example, which this context does not show.
                absent = ring[following] if len(ring) > len(group) else self._payloads.others(shown, 1, f"{turn}")[0]
                if group is groups[0]:
                    branches.append(self._branch(absent, following if paired else turn, self._end, None))
                decoys = self._payloads.others([*shown, absent], sources - len(group), f"decoys {turn}")
                if len(decoys) == 1 and turn % 2:  # a lone decoy takes each end in turn
                    decoy_starts = decoy_starts[1:2] + decoy_starts[:1]
                placed = dict(zip(source_starts + decoy_starts, shown + decoys, strict=False))
                contexts.append(self._context(len(contexts), placed, branches))
        return Arrangement(contexts, sources - 1, paired)

    def _anchor_source(self, distances: Sequence[int]) -> Arrangement:
        size, count = self.source_length, self._anchored_decoys()
        if count >= self._payloads.capacity:
            raise self._too_many_decoys(self._payloads.capacity - 1)
        *before, start = (len(self._opening) + i * size for i in range(count + 1))
        groups, contexts = self._by_room_for_a_decoy(distances), list[Context]()
        for example, payload in enumerate(self._payloads.ring(self.options.examples)):
            *decoys, absent = self._payloads.others([payload], count + 1, f"decoys {example}")
            for group in groups:
                branches = [self._branch(payload, example, start + size + distance, start) for distance in group]
                if group is groups[0]:
                    branches.append(self._branch(absent, example, branches[0].cut, None))
                follows = group[0] >= size and (count > 1 or (count == 1 and example % 2))
                places = [start, *before[1:], start + size] if follows else [start, *before]
                placed = dict(zip(places, [payload, *decoys], strict=True))
                contexts.append(self._context(len(contexts), placed, branches))
        return Arrangement(contexts, count, paired=True)

    def _by_room_for_a_decoy(self, distances: Sequence[int]) -> list[list[int]]:
        """A query nearer than a source's length would cut into the decoy after it, so it needs a context without."""
        least = self.source_length if self._anchored_decoys() else 0
        return [list(group) for _, group in itertools.groupby(distances, key=lambda distance: distance >= least)]

    def _share(self, distances: Sequence[int]) -> tuple[list[list[int]], int]:
        """The distances of each context, and the number of sources that all of them hold once decoys are added."""
        asked, capacity = self.options.decoys, self._payloads.capacity
        wanted = capacity if asked is None else min(asked + 1, capacity)
        most = 1 if self.options.isolated else max(wanted - GUARDS, 1)
        while True:
            groups = self._groups(distances, most)
            room = min(capacity, *(len(group) + len(self._free_places(self._starts(group))) for group in groups))
            if room >= len(groups[0]):
                break
            most = room  # a context whose sources leave awkward gaps cannot match the fullest one
        if asked is None:
            return groups, 1 if self.options.isolated else min(len(groups[0]) + GUARDS, room)
        if asked >= room:
            raise self._too_many_decoys(room - 1)
        return groups, asked + 1

    def _starts(self, distances: Sequence[int]) -> list[int]:
        return [self._end - distance - self.source_length for distance in distances]

    def _groups(self, distances: Sequence[int], most: int) -> list[list[int]]:
        """As few contexts as hold every distance with no two sources overlapping, filled evenly."""
        for count in range(math.ceil(len(distances) / most), len(distances)):
            if all(far - near >= self.source_length for near, far in zip(distances, distances[count:], strict=False)):
                return [list(distances[first::count]) for first in range(count)]
        return [[distance] for distance in distances]

    def _free_places(self, taken: Sequence[int]) -> list[int]:
        """Where decoys fit, best first: the two ends, so that no source is the first or the last, then spread out."""
        size, edges = self.source_length, sorted(taken)
        lows, highs = [len(self._opening), *(start + size for start in edges)], [*edges, self._end]
        gaps = [range(low, high - size + 1, size) for low, high in zip(lows, highs, strict=True)]
        guards = [*gaps[0][:1], *(place + (self._end - place) % size for place in gaps[-1][-1:])]
        others = [place for gap in (gaps[0][1:], *gaps[1:-1], gaps[-1][:-1]) for place in gap]
        seeded(self.options.seed, "places").shuffle(others)
        return guards + others

    def _branch(self, payload: Payload, example: int, cut: int, start: int | None) -> Branch:
        span = None if start is None else (start, start + self.source_length)
        distance = None if span is None else cut - span[1]
        return Branch(example, distance, span, cut, self.probe.query_ids(payload), self.probe.answer_ids(payload))

    def _context(self, number: int, placed: dict[int, Payload], branches: list[Branch]) -> Context:
        """Filler runs up to each source and each cut, so that a query never interrupts a sentence."""
        rng, ids = seeded(self.options.seed, "filler", number), self._opening.copy()
        for stop in sorted({*placed, *(branch.cut for branch in branches), self._end}):
            ids += self._filler.take(rng, stop - len(ids))
            if stop in placed:
                ids += self.probe.source_ids(placed[stop])
        context = Context(
            number, ids, branches, [self.probe.answer_ids(payload) for _, payload in sorted(placed.items())]
        )
        for branch in branches:
            if (length := len(ids) + len(branch.query) + len(branch.answer)) != self.context_length:
                raise AssertionError(f"{self.probe.name} made a row of {length} tokens, not {self.context_length}")
        return context

    def _too_many_decoys(self, most: int) -> UsageError:
        where = f"{self.probe.name} at context length {self.context_length}"
        return UsageError(f"--decoys {self.options.decoys}: at most {most} fit {where}, with these distances.")
