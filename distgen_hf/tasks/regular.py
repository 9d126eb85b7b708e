"""Length tasks that a finite automaton can solve."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .expressions import MINUS, MODULUS, PLUS, TIMES, evaluate
from .length import DIGITS, LengthTask, column
from .randomness import Ints, RowRandom
from .task import register_task


class Regular(LengthTask):
    level = "regular"


@register_task("even_pairs")
class EvenPairs(Regular):
    """1 if the number of unequal neighbours among the bits is odd."""

    def solve(self, source: Sequence[int]) -> list[int]:
        return [sum(a != b for a, b in pairwise(source)) % 2]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        bits = self.random_words(rng, length)
        return bits, column(bits[:, 0] != bits[:, -1])


@register_task("parity_check")
class ParityCheck(Regular):
    """The number of ones, mod 2."""

    def solve(self, source: Sequence[int]) -> list[int]:
        return [sum(source) % 2]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        bits = self.random_words(rng, length)
        return bits, column(np.bitwise_xor.reduce(bits, axis=1))


@register_task("cycle_navigation")
class CycleNavigation(Regular):
    """Where steps of -1, 0 and +1 end on a cycle of 5."""

    input_words, answer_words = ("-1", "0", "+1"), DIGITS

    def solve(self, source: Sequence[int]) -> list[int]:
        return [sum(step - 1 for step in source) % MODULUS]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        steps = self.random_words(rng, length)
        return steps, column((steps.sum(axis=1) - length) % MODULUS)


@register_task("modular_arithmetic")
class ModularArithmetic(Regular):
    """The value mod 5 of digits joined by +, - and *."""

    input_words, answer_words = (*DIGITS, "+", "-", "*"), DIGITS

    def input_length(self, length: int) -> int:
        return length - 1 + length % 2

    def fit(self, points: list[int], *, training: bool) -> list[int]:
        """Lengths 2k - 1 and 2k give the same inputs, so a band that has one of them has seen both."""
        points = super().fit(points, training=training)
        return sorted({self.input_length(n) + twin for n in points for twin in (0, 1)}) if training else points

    def solve(self, source: Sequence[int]) -> list[int]:
        return [evaluate([self.input_words[token] for token in source])]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        inputs = rng.integers(MODULUS, self.input_length(length))
        inputs[:, 1::2] = PLUS + rng.integers(3, inputs.shape[1] // 2)
        total, term = np.zeros(len(rng), np.int64), inputs[:, 0]
        for operator, digit in zip(inputs[:, 1::2].T, inputs[:, 2::2].T, strict=True):
            total = total + term * (operator != TIMES)
            term = np.select([operator == TIMES, operator == MINUS], [term * digit % MODULUS, -digit], digit)
        return inputs, column((total + term) % MODULUS)


@register_task("is_sorted")
class IsSorted(Regular):
    """1 if the digits ascend. Their order is the only signal."""

    input_words, shortest = DIGITS, 2

    def solve(self, source: Sequence[int]) -> list[int]:
        return [int(list(source) == sorted(source))]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        digits = self.random_words(rng, length)
        other = (digits[:, 0] + 1 + rng.integers(len(DIGITS) - 1)) % len(DIGITS)
        digits[:, 0] = np.where(np.ptp(digits, axis=1) == 0, other, digits[:, 0])
        ascending, answers = np.sort(digits), column(rng.integers(2))
        unsorted = np.where(column((digits == ascending).all(axis=1)), digits[:, ::-1], digits)
        return np.where(answers, ascending, unsorted), answers
