"""Delay tasks: a source in brackets, a gap, a cue, and an answer that depends on the source.

<bos> _ _ [ 7 2 2 ] _ _ _ _ ? 7 2 2 _ _        one episode, at distance 4
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from ..model.options import OptionError, require
from .axes import DISTANCE
from .distances import MAX_CONTEXT_LENGTH, format_distances
from .mixture import rows_in_turn
from .randomness import Ints, RowRandom
from .task import BOS, IGNORED, PAD, Mixture, Rows, Task

MARKS = ("_", "[", "]", "?", "!", BOS, PAD)
Filler = Literal["blank", "noise", "mixed"]  # mixed: each row is one of the other two, with equal odds
FILL = "fill"  # in place of a number of sources in a test row: as many as fit, and so fewer at larger distances


class DelayTask(Task):
    """Lays episodes out in rows. A new task defines `solve`, and `sources` if they are not plain random symbols.

    Symbols are their own token ids. All sources of a task have one length, and so do all answers.
    """

    axis, default_band, default_tests = DISTANCE, "15-25", "all"
    cue: ClassVar[str] = "?"
    key_length: ClassVar[int] = 0  # of the source's first symbols, which are repeated between the cue and the answer

    @dataclass(frozen=True, kw_only=True)
    class Options:
        context_length: int = 256
        copy_length: int = 5
        symbols: int = 16
        filler: Filler = "blank"
        layout: Literal["packed", "single", "end"] = "packed"

        def __post_init__(self) -> None:
            context = self.context_length
            require(0 < context <= MAX_CONTEXT_LENGTH, "context_length", context, f"from 1 to {MAX_CONTEXT_LENGTH:,}")
            require(0 < self.copy_length < context, "copy_length", self.copy_length, f"from 1 to {context - 1}")
            require(2 <= self.symbols <= 65_536, "symbols", self.symbols, "from 2 to 65,536")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.test_sources: int | str = FILL  # in every packed test row. A study sets it from `eval.sources`
        self._ids = {mark: self.options.symbols + i for i, mark in enumerate(MARKS)}
        source = self.sources(RowRandom(0, "shape", [0]), 1)[0, 0].tolist()
        self.source_length, self.answer_length = len(source), len(self.solve(source))
        # An episode's tokens besides its gap.
        self._overhead = self.lead_length + self.source_length + self.key_length + self.answer_length + 3
        if not self.points:
            problem = f"{self.context_length} is too short for one episode, which needs {self._overhead + 1}"
            raise OptionError("context_length", f"{problem}. Raise it, or lower copy_length.")

    def sources(self, rng: RowRandom, count: int) -> Ints:
        """(rows, count, source length) symbols."""
        return rng.integers(self.options.symbols, count, self.options.copy_length)

    def origins(self, source: Sequence[int]) -> list[int] | None:
        """The place in the source that each answer token copies, if there is one."""
        return None

    @property
    def lead_length(self) -> int:
        """The room for decoys before each source."""
        return 0

    @property
    def most_episodes(self) -> int:
        """In a row, however long."""
        return MAX_CONTEXT_LENGTH

    def decoys(self, rng: RowRandom, sources: Ints, distances: Ints) -> tuple[Ints, Ints] | None:
        """Sources that nothing asks for, (rows, count, decoys, source length), and how far after the real one each
        starts, (rows, count, decoys)."""
        return None

    @property
    def vocabulary(self) -> list[str]:
        return [*map(str, range(self.options.symbols)), *MARKS]

    @property
    def context_length(self) -> int:
        return self.options.context_length

    @property
    def points(self) -> range:
        return range(self.context_length - self._overhead)

    def fit(self, points: list[int], *, training: bool) -> list[int]:
        if points[-1] not in self.points:
            raise ValueError(
                f"distance {points[-1]} does not fit {self.name} in a context of {self.context_length}. Use a "
                f"task.context_length of at least {points[-1] + self._overhead + 1}, or distances in "
                f"{format_distances(self.points)}."
            )
        return points

    @property
    def packs_episodes(self) -> bool:
        return self.options.layout == "packed"

    def most_sources(self, distance: int, band: Sequence[int]) -> int:
        """In a packed test row: its own, and earlier ones at any distance of the band."""
        spare = self.points[-1] - distance
        return min(1 + spare // (self._overhead + max(band)), self.most_episodes)

    def points_with(self, sources: int, band: Sequence[int]) -> range:
        """The distances at which a packed test row has room for so many sources."""
        return range(len(self.points) - (sources - 1) * (self._overhead + max(band)))

    def row_length(self, point: int) -> int:
        return self.context_length

    def train_rows(self, band: Sequence[int], indices: Iterable[int], *, seed: int = 0) -> Rows:
        return self._rows(RowRandom(seed, "train", indices), band, None)

    def mixed_rows(self, mixture: Mixture, indices: Iterable[int], *, seed: int) -> Rows:
        return rows_in_turn(mixture, indices, seed=seed)

    def test_rows(
        self, point: int, indices: Iterable[int], *, band: Sequence[int], seed: int = 0, split: str = "test"
    ) -> Rows:
        """An index has the same source at every distance, so scores at different distances are paired."""
        return self._rows(RowRandom(seed, split, indices), band, point)

    def locate(self, rows: Rows) -> tuple[Ints, Ints | None]:
        """In test rows, the places of the source's symbols, and of those that the answer's tokens copy."""
        close = rows.targets()[0][:, :1] - self.key_length - rows.distances - 1
        places = close + np.arange(-self.source_length, 0)
        origins = [self.origins(source) for source in np.take_along_axis(rows.input_ids, places, axis=1).tolist()]
        return places, None if origins[0] is None else places[:, :1] + np.array(origins)

    def answers_in(self, prompt: Sequence[int]) -> dict[int, list[int]]:
        cue = len(prompt) - 1 - self.key_length
        closes = (place for place in reversed(range(cue)) if prompt[place] == self._ids["]"])
        return {cue - close - 1: self.solve(prompt[close - self.source_length : close]) for close in closes}

    def run_facts(self) -> dict[str, Any]:
        return {"source_blind": self.blind_exact_match()}

    def blind_exact_match(self) -> float:
        """The exact match of the best predictor that ignores the source.

        Estimated: the commonest answer of one sample of sources, scored on a second sample.
        """
        first, second = (
            [tuple(self.solve(source)) for source in self.sources(RowRandom(0, "blind", [i]), 20_000)[0].tolist()]
            for i in range(2)
        )
        return second.count(Counter(first).most_common(1)[0][0]) / len(second)

    def _rows(self, rng: RowRandom, band: Sequence[int], test_distance: int | None) -> Rows:
        for distance in (min(band), max(band), test_distance or 0):
            require(distance in self.points, "distance", distance, f"from 0 to {self.points[-1]}")
        room, layout = self.context_length - 1, self.options.layout

        # Episodes are drawn last first, and kept for as long as they fit.
        most = max(room // (self._overhead + min(band)), 1) + 1 if layout == "packed" else 1
        most = min(most, self.most_episodes)
        sources = self.sources(rng, most)
        distances = np.asarray(band)[rng.integers(len(band), most)]
        if test_distance is not None:
            distances[:, 0] = test_distance
        reach = (distances + self._overhead).cumsum(axis=1)  # from an episode's start to the end of the block
        kept = reach <= room
        shown = FILL if test_distance is None or not self.packs_episodes else self.test_sources
        if isinstance(shown, int):
            limit = self.most_sources(test_distance or 0, band)
            require(shown <= limit, "sources", shown, f"at most {limit} at distance {test_distance}")
            kept &= np.arange(most) < shown
        slack = room - (reach * kept).max(axis=1)
        ends_the_row = layout == "end" or shown != FILL  # so that the query's position is the same at every distance
        tail = rng.integers(1 if ends_the_row else slack + 1)
        starts = self.context_length - tail[:, None] - reach + self.lead_length

        tokens = self._filler(rng)
        tokens[:, 0] = self._ids[BOS]
        row, episode = np.nonzero(kept)
        start, source = starts[kept], sources[kept]
        answer = self._answers(source)
        cue = start + self.source_length + distances[kept] + 2
        answer_places = cue[:, None] + 1 + self.key_length + np.arange(self.answer_length)
        self._write_sources(tokens, row, start, source)
        if decoys := self.decoys(rng, sources, distances):
            self._write_sources(tokens, row[:, None], start[:, None] + decoys[1][kept], decoys[0][kept])
        tokens[row[:, None], cue[:, None] + 1 + np.arange(self.key_length)] = source[:, : self.key_length]
        tokens[row, cue] = self._ids[self.cue]
        tokens[row[:, None], answer_places] = answer

        scored = kept if test_distance is None else kept & (np.arange(most) == 0)
        chosen = scored[row, episode]
        labels = np.full_like(tokens, IGNORED)
        labels[row[chosen, None], answer_places[chosen]] = answer[chosen]
        order = scored.sum(axis=1, keepdims=True) - 1 - np.arange(most if test_distance is None else 1)
        return Rows(tokens, labels, np.where(order >= 0, np.take_along_axis(distances, order.clip(0), axis=1), -1))

    def _filler(self, rng: RowRandom) -> Ints:
        blanks = np.full((len(rng), self.context_length), self._ids["_"])
        if self.options.filler == "blank":
            return blanks
        noise = rng.integers(self.options.symbols, self.context_length)
        return noise if self.options.filler == "noise" else np.where(rng.integers(2)[:, None], noise, blanks)

    def _write_sources(self, tokens: Ints, row: Ints, start: Ints, sources: Ints) -> None:
        tokens[row, start], tokens[row, start + self.source_length + 1] = self._ids["["], self._ids["]"]
        tokens[row[..., None], start[..., None] + 1 + np.arange(self.source_length)] = sources

    def _answers(self, sources: Ints) -> Ints:
        answers = [self.solve(source) for source in sources.tolist()]
        if any(len(answer) != self.answer_length for answer in answers):
            raise ValueError(f"task '{self.name}': solve must give answers of one length, {self.answer_length}")
        return np.array(answers, dtype=np.int64).reshape(len(answers), self.answer_length)
