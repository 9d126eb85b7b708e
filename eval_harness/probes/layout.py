"""Rows of exactly the context length, with sources at exactly the distances. Nothing is ever truncated.

    anchor query:   opening .. decoy .. source .. source .. source .. decoy .. | query answer
    anchor source:  opening decoy source decoy .. | query answer .. | query answer ..

With the query anchored, each distance has a source of its own and all queries follow the whole context. With the
source anchored there is one, and each query cuts in at its own distance from it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UsageError
from ..text.rows import Branch, Context
from ..text.tokens import Ids
from .arrangement import Arrangement
from .fillers import Piece, make_filler
from .options import ProbeOptions
from .payloads import Payloads
from .probe import Payload, Probe, seeded
from .wording import check_joins, wording_facts

GUARDS = 2  # decoys that no query asks for, one before all sources and one after, where there is room


class Query(NamedTuple):
    payload: Payload
    example: int
    cut: int
    source_start: int | None  # None for a control


class Layout:
    """One probe, in one model's tokens, at one context length."""

    def __init__(self, probe: Probe, options: ProbeOptions, context_length: int) -> None:
        self.probe, self.options, self.context_length = probe, options, context_length
        self.name, self.tokens, self.filler_name = probe.name, probe.tokens, Path(options.filler or probe.filler).name
        self.shots = probe.shots if options.shots is None else options.shots
        self._filler = make_filler(options.filler or probe.filler, probe)
        words, sources = self._filler.payload_words(), (options.decoys or 0) + 1
        self._payloads = Payloads(probe, words, shots=self.shots, seed=options.seed, sources=sources)
        self._opening = probe.tokens.opening(probe.intro.strip()) + probe.worked_examples(self._payloads.shots)

        (sample,) = self._payloads.ring(1)
        check_joins(probe, sample)
        self.source_length = self.spacing = len(probe.source_ids(sample))
        self._capacity = self._most_sources()
        # Sources and their filler lie from `_start` to `_end`.
        self._start = len(self._opening) + self._capacity * probe.earlier_values * self.source_length
        query = probe.query_ids(sample, self._others(sample, [], "sample"))
        self._end = context_length - len(query) - len(probe.answer_ids(sample))
        self._room = self._end - self._start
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
        sources = self._anchored_decoys() + 1 if self.options.anchor == "source" else self._share(distances)[1]
        choices = self.probe.choices(sources)
        return {"examples": self.options.examples, **({"choices": choices} if choices else {})} | wording_facts(
            self.probe
        )

    def _most_sources(self) -> int:
        """In one context. Where keys have earlier values, those of all sources take about an eighth of the row."""
        options, earlier = self.options, self.probe.earlier_values
        if not earlier:
            return self._payloads.capacity
        wanted = self._anchored_decoys() + 1
        if options.decoys is None and not options.isolated and options.anchor == "query":
            wanted = max(wanted, self.context_length // 8 // (earlier * self.source_length))
        return min(wanted, self._payloads.capacity, 2 * self._payloads.capacity // (1 + earlier))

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
                queries = [
                    Query(ring[example], example if paired else turn, self._end, start)
                    for example, start in zip(examples, source_starts, strict=True)
                ]
                # The control asks for the ring's next example, which this context does not show.
                absent = ring[following] if len(ring) > len(group) else self._payloads.others(shown, 1, f"{turn}")[0]
                if group is groups[0]:
                    queries.append(Query(absent, following if paired else turn, self._end, None))
                decoys = self._payloads.others([*shown, absent], sources - len(group), f"decoys {turn}")
                if len(decoys) == 1 and turn % 2:  # a lone decoy takes each end in turn
                    decoy_starts = decoy_starts[1:2] + decoy_starts[:1]
                placed = dict(zip(source_starts + decoy_starts, shown + decoys, strict=False))
                contexts.append(self._context(len(contexts), placed, queries))
        return Arrangement(contexts, sources - 1, paired)

    def _anchor_source(self, distances: Sequence[int]) -> Arrangement:
        size, count = self.source_length, self._anchored_decoys()
        if count >= self._capacity:
            raise self._too_many_decoys(self._capacity - 1)
        *before, start = (self._start + i * size for i in range(count + 1))
        groups, contexts = self._by_room_for_a_decoy(distances), list[Context]()
        for example, payload in enumerate(self._payloads.ring(self.options.examples)):
            *decoys, absent = self._payloads.others([payload], count + 1, f"decoys {example}")
            for group in groups:
                queries = [Query(payload, example, start + size + distance, start) for distance in group]
                if group is groups[0]:
                    queries.append(Query(absent, example, queries[0].cut, None))
                follows = group[0] >= size and (count > 1 or (count == 1 and example % 2))
                places = [start, *before[1:], start + size] if follows else [start, *before]
                placed = dict(zip(places, [payload, *decoys], strict=True))
                contexts.append(self._context(len(contexts), placed, queries))
        return Arrangement(contexts, count, paired=True)

    def _by_room_for_a_decoy(self, distances: Sequence[int]) -> list[list[int]]:
        """A query nearer than a source's length would cut into the decoy after it, so it needs a context without."""
        least = self.source_length if self._anchored_decoys() else 0
        return [list(group) for _, group in itertools.groupby(distances, key=lambda distance: distance >= least)]

    def _share(self, distances: Sequence[int]) -> tuple[list[list[int]], int]:
        """The distances of each context, and the number of sources that all of them hold once decoys are added."""
        asked, capacity = self.options.decoys, self._capacity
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
        lows, highs = [self._start, *(start + size for start in edges)], [*edges, self._end]
        gaps = [range(low, high - size + 1, size) for low, high in zip(lows, highs, strict=True)]
        guards = [*gaps[0][:1], *(place + (self._end - place) % size for place in gaps[-1][-1:])]
        others = [place for gap in (gaps[0][1:], *gaps[1:-1], gaps[-1][:-1]) for place in gap]
        seeded(self.options.seed, "places").shuffle(others)
        return guards + others

    def _context(self, number: int, placed: dict[int, Payload], queries: list[Query]) -> Context:
        """Filler runs up to each source and each cut, so that a query never interrupts a sentence."""
        shown, asked = list(placed.values()), [query.payload for query in queries]
        placed = self._earlier_values(number, shown, asked) | placed
        stops = sorted({*placed, *(query.cut for query in queries), self._end})
        resumes = [len(self._opening), *(stop + self.source_length * (stop in placed) for stop in stops)]
        gaps = [stop - resume for resume, stop in zip(resumes, stops, strict=False)]
        pieces = [Piece(self._opening)]
        for stop, filler in zip(
            stops, self._filler.fill(seeded(self.options.seed, "filler", number), gaps), strict=True
        ):
            pieces += filler
            if stop in placed:
                pieces.append(self._source(placed[stop]))

        context = Context(number, [], [], [], [])
        for ids, value in pieces:
            if value is not None:
                context.candidates.append(value)
                context.spans.append((len(context.ids), len(context.ids) + len(ids)))
            context.ids.extend(ids)
        context.branches.extend(self._branch(query, context, shown) for query in queries)
        return context

    def _earlier_values(self, number: int, shown: list[Payload], asked: list[Payload]) -> dict[int, Payload]:
        """By where they start. They come before every source, so that only a key's latest value moves."""
        keys = [payload.key for payload in shown] * self.probe.earlier_values
        seeded(self.options.seed, "earlier", number).shuffle(keys)
        values = self._payloads.others([*shown, *asked], len(keys), f"earlier {number}")
        starts = itertools.count(len(self._opening), self.source_length)
        return {start: Payload(key, value.words) for start, key, value in zip(starts, keys, values, strict=False)}

    def _others(self, payload: Payload, shown: list[Payload], purpose: str) -> Iterator[Payload]:
        others = [each for each in shown if each != payload]
        seeded(self.options.seed, purpose, payload).shuffle(others)
        yield from others
        while True:
            others += self._payloads.others([payload, *others], 1, f"{purpose} {payload} {len(others)}")
            yield others[-1]

    def _source(self, payload: Payload) -> Piece:
        ids = self.probe.source_ids(payload)
        self._require_length("sources", ids, self.source_length)
        return Piece(ids, self.probe.answer_ids(payload))

    def _branch(self, query: Query, context: Context, shown: list[Payload]) -> Branch:
        payload, example, cut, start = query
        span = None if start is None else (start, start + self.source_length)
        ids = self.probe.query_ids(payload, self._others(payload, shown, f"others {context.number}"))
        answer = self.probe.answer_ids(payload)
        self._require_length("queries with their answers", ids + answer, self.context_length - len(context.ids))
        return Branch(example, None if span is None else cut - span[1], span, cut, ids, answer)

    def _require_length(self, what: str, ids: Ids, expected: int) -> None:
        if len(ids) != expected:
            problem = f"one has {len(ids)} tokens of {self.tokens.name} and another {expected}"
            raise UsageError(f"--probe {self.name}: its {what} must be equally long, but {problem}.")

    def _too_many_decoys(self, most: int) -> UsageError:
        where = f"{self.probe.name} at context length {self.context_length}"
        return UsageError(f"--decoys {self.options.decoys}: at most {most} fit {where}, with these distances.")
