"""Length tasks: an input of some length, then its answer, after Ruoss et al. (arXiv 2305.16843).

1 0 0 <mask> <mask> <mask>      the encoder fills all slots in one pass
<bos> 1 0 0 ? 0 0 1             a causal model writes the answer after a cue
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from ..model.options import require
from .axes import LENGTH
from .distances import format_distances
from .randomness import Ints, RowRandom
from .task import BOS, IGNORED, MASK, PAD, Rows, Task

MAX_LENGTH = 10_000
BLIND_SAMPLE = 2000
BITS, DIGITS = tuple("01"), tuple("01234")
END, END_WORD = 2, "<end>"  # closes an answer whose length varies
CUE = "?"


class LengthTask(Task):
    """Lays inputs and answers out in rows. A new task defines `solve`, and whatever else differs from below.

    Inputs are numbered by `input_words` and answers by `answer_words`. An input's numbers are also its token ids.
    """

    axis, default_band, default_tests = LENGTH, "1-40", "1-40,50-500:50"
    attentions = ("bidirectional", "causal")
    level: ClassVar[str] = ""  # in the Chomsky hierarchy
    input_words: ClassVar[tuple[str, ...]] = BITS
    answer_words: ClassVar[tuple[str, ...]] = BITS
    shortest: ClassVar[int] = 1

    def slots(self, length: int) -> int:
        """The most tokens that an answer can have. It must not give away anything about the input."""
        return 1

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        """Inputs, (rows, tokens), and their answers, (rows, slots), which are filled up with `IGNORED`."""
        inputs = self.random_words(rng, length)
        return inputs, self.solve_each(inputs, length)

    def random_words(self, rng: RowRandom, length: int) -> Ints:
        return rng.integers(len(self.input_words), length)

    def solve_each(self, inputs: Ints, length: int) -> Ints:
        answers = np.full((len(inputs), self.slots(length)), IGNORED)
        for row, answer in zip(answers, map(self.solve, inputs.tolist()), strict=True):
            if not 0 < len(answer) <= len(row):
                raise ValueError(f"task '{self.name}': solve gave {len(answer)} tokens for {len(row)} slots")
            row[: len(answer)] = answer
        return answers

    @property
    def vocabulary(self) -> list[str]:
        return list(dict.fromkeys([*self.input_words, *self.answer_words, CUE, MASK, BOS, PAD]))

    @property
    def points(self) -> range:
        return range(self.shortest, 501)

    def fit(self, points: list[int], *, training: bool) -> list[int]:
        if points[-1] > MAX_LENGTH:
            raise ValueError(f"length {points[-1]} is past the limit of {MAX_LENGTH:,}.")
        if points[-1] < self.shortest:
            raise ValueError(f"{format_distances(points)} is too short for {self.name}. Use {self.shortest} or more.")
        return [length for length in points if length >= self.shortest]

    def row_length(self, point: int) -> int:
        return self.input_length(point) + self.slots(point) + 2 * (self.attention == "causal")

    def input_length(self, length: int) -> int:
        return length

    def train_rows(self, band: Sequence[int], indices: Iterable[int], *, seed: int = 0) -> Rows:
        """One batch. Its rows share a length, which its first index decides."""
        indices = list(indices)
        length = batch_length(self.fit(sorted(band), training=False), indices[0], seed)
        return self._rows(RowRandom(seed, "train", indices), length)

    def test_rows(
        self, point: int, indices: Iterable[int], *, band: Sequence[int] = (), seed: int = 0, split: str = "test"
    ) -> Rows:
        require(self.shortest <= point <= MAX_LENGTH, "length", point, f"from {self.shortest} to {MAX_LENGTH:,}")
        return self._rows(RowRandom(seed, f"{split}/{point}", indices), point)

    def run_facts(self) -> dict[str, Any]:
        return {"level": self.level}

    def facts_at(self, point: int) -> dict[str, Any]:
        return {"context_length": self.row_length(point), **self.blind_scores(point)}

    def blind_scores(self, length: int) -> dict[str, float]:
        """The scores of the best predictors that know the length, but not the input.

        They take each slot's commonest token, and the commonest answer, from one sample, and are scored on another.
        """
        fitted, scored = (self.sample(RowRandom(0, f"{use}/{length}", range(BLIND_SAMPLE)), length)[1] for use in "ab")
        counts = np.stack([(fitted == word).sum(axis=0) for word in range(len(self.answer_words))])
        answers, repeats = np.unique(fitted.astype(np.int32).view(f"V{4 * fitted.shape[1]}"), return_counts=True)
        commonest = np.frombuffer(answers[repeats.argmax()].tobytes(), np.int32)
        return {
            "blind_exact_match": float((scored == commonest).all(axis=1).mean()),
            "blind_token_accuracy": float((scored == counts.argmax(axis=0)).sum() / (scored != IGNORED).sum()),
        }

    def _rows(self, rng: RowRandom, length: int) -> Rows:
        inputs, answers = self.sample(rng, length)
        ids = {word: number for number, word in enumerate(self.vocabulary)}
        scored = answers != IGNORED
        answers = np.array([ids[word] for word in self.answer_words])[answers.clip(0)]
        if causal := self.attention == "causal":
            start, cue = (np.full((len(rng), 1), ids[word]) for word in (BOS, CUE))
            tokens = np.hstack([start, inputs, cue, np.where(scored, answers, ids[PAD])])
        else:
            tokens = np.hstack([inputs, np.full_like(answers, ids[MASK])])
        labels = np.full_like(tokens, IGNORED)
        labels[:, -answers.shape[1] :] = np.where(scored, answers, IGNORED)
        return Rows(tokens, labels, np.full((len(rng), 1), length), causal)


def batch_length(band: Sequence[int], first_index: int, seed: int) -> int:
    return band[RowRandom(seed, "length", [first_index]).integers(len(band))[0]]


def column(values: np.ndarray) -> Ints:
    """One value for each row, as answers of one token."""
    return values.astype(np.int64)[:, None]
