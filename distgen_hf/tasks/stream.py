"""The two tasks of Nevermann and Gros (arXiv 2609.11913). docs/ideas/tasks.md has our reading of their rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from ..model.options import OptionError, require
from .axes import STREAM
from .distances import MAX_CONTEXT_LENGTH, format_distances
from .grammar import CONTROL_TOKENS, Grammar, Pair
from .randomness import Ints
from .task import IGNORED, Mixture, Rows, Task, register_task
from .windows import UNSCORED_PLACES, Windows

MAX_STREAM_TOKENS = 10**9
FARTHEST_TESTED = 120  # by default, as in the paper


class StreamTask(Task):
    """Rows are windows on a stream of random symbols, where a pair of control tokens marks a source and its paste."""

    axis, default_band = STREAM, "15-25"
    takes_turns, test_options = False, ("test_pairs",)
    control: ClassVar[str]

    @dataclass(frozen=True, kw_only=True)
    class Options:
        context_length: int = 256  # The exact number of tokens in each row.
        copy_length: int = 10  # The number of symbols in a source.
        symbols: int = 128  # The number of different symbols that sources are drawn from.
        # With this, all training rows are cut from one random sequence of so many tokens, which limits the data as the
        # task's paper does. By default every row is new.
        stream_tokens: int | None = None
        # Whether a test row marks its sources and queries only with this task's control tokens, or has episodes of
        # both stream tasks. Only an episode of this task is scored.
        test_pairs: Literal["own", "both"] = "own"

        def __post_init__(self) -> None:
            context, stream = self.context_length, self.stream_tokens
            require(0 < context <= MAX_CONTEXT_LENGTH, "context_length", context, f"from 1 to {MAX_CONTEXT_LENGTH:,}")
            require(0 < self.copy_length < context, "copy_length", self.copy_length, f"from 1 to {context - 1}")
            require(2 <= self.symbols <= 65_536, "symbols", self.symbols, "from 2 to 65,536")
            fits = stream is None or context <= stream <= MAX_STREAM_TOKENS
            require(fits, "stream_tokens", stream, f"from {context} to {MAX_STREAM_TOKENS:,}, or null")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.source_length = self.options.copy_length
        # Besides the gap: a source with an R between any two symbols, the pair, and a whole paste.
        self._overhead = 2 * self.source_length - 1 + 2 + self.source_length
        if self.context_length < (least := max(self._overhead, UNSCORED_PLACES + self.source_length)):
            problem = f"{self.context_length} is too short for a source and its paste, which need {least}"
            raise OptionError("context_length", f"{problem}. Raise it, or lower copy_length.")
        self.default_tests = format_distances(self.points[1 : FARTHEST_TESTED + 1] or self.points)

    @property
    def vocabulary(self) -> list[str]:
        return [*map(str, range(self.options.symbols)), *CONTROL_TOKENS]

    @property
    def config_name(self) -> str:
        return self.name + ("_mixed" if self.options.test_pairs == "both" else "")

    @property
    def context_length(self) -> int:
        return self.options.context_length

    @property
    def points(self) -> range:
        return range(self.context_length - self._overhead + 1)

    def fit(self, points: list[int], *, training: bool) -> list[int]:
        if points[-1] not in self.points:
            problem = f"distance {points[-1]} does not fit {self.name} in a context of {self.context_length}"
            remedy = f"Use a task.context_length of at least {points[-1] + self._overhead}"
            raise ValueError(f"{problem}. {remedy}, or distances in {format_distances(self.points)}.")
        return points

    def row_length(self, point: int) -> int:
        return self.context_length

    def solve(self, source: Sequence[int]) -> list[int]:
        return [symbol for symbol, pasted in zip(source, self.is_pasted(np.asarray(source)), strict=True) if pasted]

    def is_pasted(self, tokens: Ints) -> np.ndarray:
        """Tell which of these tokens would be pasted, if they were in a source."""
        return tokens < self.options.symbols

    def train_rows(self, band: Sequence[int], indices: Iterable[int], *, seed: int = 0) -> Rows:
        return self.mixed_rows([(self, band)], indices, seed=seed)

    def mixed_rows(self, mixture: Mixture, indices: Iterable[int], *, seed: int) -> Rows:
        """One stream with a band for each kind of pair. It is the same whichever of the tasks comes first."""
        bands = {task.control: band for task, band in mixture if isinstance(task, StreamTask)}
        return self._windows(bands).train_rows(indices, seed=seed, stream_tokens=self.options.stream_tokens)

    def test_rows(
        self, point: int, indices: Iterable[int], *, band: Sequence[int] = (), seed: int = 0, split: str = "test"
    ) -> Rows:
        """Every pair has the distance `point`. An index has the same source at every distance."""
        controls = [self.control] if self.options.test_pairs == "own" else ["C", "S"]
        windows = self._windows({control: [point] for control in controls})
        return windows.test_rows(self.control, indices, seed=seed, split=split)

    def item_scores(self, rows: Rows, guesses: Ints) -> dict[str, list[Any]]:
        """Score each answer's first token, and the induction baseline.

        Only the first token needs the source to be found, since later ones can be had from the token before them.
        """
        targets = rows.targets()[1]
        by_induction = (self.induction_guesses(rows) == targets).sum(axis=1) / (targets != IGNORED).sum(axis=1)
        return {"first_token": (guesses[:, 0] == targets[:, 0]).tolist(), "induction_accuracy": by_induction.tolist()}

    def induction_guesses(self, rows: Rows) -> Ints:
        """Guess each target without looking for the source, or give -1 if that finds nothing.

        The rule goes to the last earlier occurrence of the token before the target, and takes the next token that could
        be pasted.
        """
        tokens, places = rows.input_ids[:, None, :], np.arange(self.context_length)
        index = rows.targets()[0][:, :, None]  # (rows, targets, 1): the place of the token before each target
        occurs = (tokens == np.take_along_axis(tokens, index, axis=2)) & (places < index)
        last = np.where(occurs, places, -1).max(axis=2, keepdims=True)
        follows = self.is_pasted(tokens) & (last >= 0) & (places > last) & (places <= index)
        return np.where(follows.any(axis=2), np.take_along_axis(rows.input_ids, follows.argmax(axis=2), axis=1), -1)

    def locate(self, rows: Rows) -> tuple[Ints, Ints]:
        index = rows.targets()[0]
        opening = index[:, :1] - rows.distances - 1
        before = (rows.input_ids < self.options.symbols) & (np.arange(self.context_length) < opening)
        places = np.argsort(before, axis=1, kind="stable")[:, -self.source_length :]
        pasted = self.is_pasted(np.take_along_axis(rows.input_ids, places, axis=1))
        pasted_first = np.argsort(~pasted, axis=1, kind="stable")[:, : index.shape[1]]
        return places, np.take_along_axis(places, pasted_first, axis=1)

    def _windows(self, bands: dict[str, Sequence[int]]) -> Windows:
        for distance in (end(band) for band in bands.values() for end in (min, max)):
            require(distance in self.points, "distance", distance, f"from 0 to {self.points[-1]}")
        pairs = tuple(sorted(Pair(control, tuple(band)) for control, band in bands.items()))
        return Windows(Grammar(pairs, self.options.symbols, self.source_length), self.context_length)


@register_task("stream_copy")
class StreamCopy(StreamTask):
    """The paper's C: in a random stream, paste the 10 symbols before the first C after the second."""

    control = "C"


@register_task("stream_selective_copy")
class StreamSelectiveCopy(StreamTask):
    """The paper's S: the same, but only the even symbols."""

    control = "S"

    def is_pasted(self, tokens: Ints) -> np.ndarray:
        return super().is_pasted(tokens) & (tokens % 2 == 0)
