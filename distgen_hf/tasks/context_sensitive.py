"""Length tasks that need a tape."""

import math
from collections.abc import Sequence

import numpy as np

from .length import BITS, DIGITS, END, END_WORD, LengthTask, column
from .randomness import Ints, RowRandom
from .task import register_task

HIDDEN, FILL = 2, 3
OPERATOR = 2


class ContextSensitive(LengthTask):
    level = "context-sensitive"

    def slots(self, length: int) -> int:
        return length


@register_task("duplicate_string")
class DuplicateString(ContextSensitive):
    """The bits, twice."""

    def slots(self, length: int) -> int:
        return 2 * length

    def solve(self, source: Sequence[int]) -> list[int]:
        return [*source, *source]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        bits = self.random_words(rng, length)
        return bits, np.tile(bits, 2)


@register_task("missing_duplicate_string")
class MissingDuplicateString(ContextSensitive):
    """The one hidden bit of a string that is written twice."""

    input_words, shortest = (*BITS, "x", "_"), 2

    def slots(self, length: int) -> int:
        return 1

    def solve(self, source: Sequence[int]) -> list[int]:
        half, hidden = len(source) // 2, list(source).index(HIDDEN)
        return [source[hidden + half if hidden < half else hidden - half]]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        bits = rng.integers(2, length // 2)
        inputs = np.hstack([bits, bits, np.full((len(rng), length % 2), FILL)])
        hidden = column(rng.integers(length - length % 2))
        answers = np.take_along_axis(inputs, hidden, axis=1)
        np.put_along_axis(inputs, hidden, HIDDEN, axis=1)
        return inputs, answers


@register_task("odds_first")
class OddsFirst(ContextSensitive):
    """The bits at indices 1, 3, 5, ..., then those at 0, 2, 4, ..."""

    def solve(self, source: Sequence[int]) -> list[int]:
        return [*source[1::2], *source[::2]]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        bits = self.random_words(rng, length)
        return bits, np.hstack([bits[:, 1::2], bits[:, ::2]])


class TwoNumbers(ContextSensitive):
    """Two non-zero numbers, low bit first. Python's integers are the fastest way to their answer too."""

    answer_words, shortest = (*BITS, END_WORD), 3

    def combine(self, a: int, b: int) -> int:
        raise NotImplementedError

    def solve(self, source: Sequence[int]) -> list[int]:
        middle = list(source).index(OPERATOR)
        a, b = _number(source[:middle][::-1]), _number(source[middle + 1 :][::-1])
        return [*map(int, reversed(f"{self.combine(a, b):b}")), END]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        middle, places = column(1 + rng.integers(length - 2)), np.arange(length)
        first, second = _non_zero(rng, places, middle), _non_zero(rng, places - middle - 1, length - 1 - middle)
        inputs = np.select([places < middle, places > middle], [first, second], OPERATOR)
        return inputs, self.solve_each(inputs, length)


@register_task("binary_addition")
class BinaryAddition(TwoNumbers):
    """The sum of two binary numbers, low bit first."""

    input_words = (*BITS, "+")

    def slots(self, length: int) -> int:
        return length + 1

    def combine(self, a: int, b: int) -> int:
        return a + b


@register_task("binary_multiplication")
class BinaryMultiplication(TwoNumbers):
    """The product of two binary numbers, low bit first."""

    input_words = (*BITS, "*")

    def combine(self, a: int, b: int) -> int:
        return a * b


@register_task("compute_sqrt")
class ComputeSqrt(ContextSensitive):
    """The floor of a binary number's root, high bit first."""

    def slots(self, length: int) -> int:
        return (length + 1) // 2

    def solve(self, source: Sequence[int]) -> list[int]:
        return [int(bit) for bit in f"{math.isqrt(_number(source)):0{self.slots(len(source))}b}"]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        bits = _non_zero(rng, np.arange(length), length)
        return bits, self.solve_each(bits, length)


@register_task("bucket_sort")
class BucketSort(ContextSensitive):
    """The digits in ascending order."""

    input_words = answer_words = DIGITS

    def solve(self, source: Sequence[int]) -> list[int]:
        return sorted(source)

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        digits = self.random_words(rng, length)
        return digits, np.sort(digits)


def _number(high_bit_first: Sequence[int]) -> int:
    return int("".join(map(str, high_bit_first)), 2)


def _non_zero(rng: RowRandom, places: Ints, width: int | Ints) -> Ints:
    """The bits at `places` of a number that is uniform among the non-zero ones of `width` bits.

    The place of its first one is drawn from its own law, since redrawing zeros would make a row depend on its batch.
    """
    first = np.floor(-np.log2(1 - rng.uniform(1) * (1 - 0.5**width))).clip(max=width - 1)
    return np.where(places > first, rng.integers(2, places.shape[-1]), places == first)
