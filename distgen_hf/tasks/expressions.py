"""Arithmetic mod 5: a plain evaluator, and a sampler of bracketed expressions that works on all rows at once."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from .randomness import Ints, RowRandom

MODULUS = 5
PLUS, MINUS, TIMES = 5, 6, 7


def evaluate(words: Sequence[str]) -> int:
    """The value of digits, `+`, `-`, `*` and brackets, by the usual rules."""
    rest = deque([*words, "end"])

    def expression() -> int:
        value = product()
        while rest[0] in ("+", "-"):
            value += product() if rest.popleft() == "+" else -product()
        return value % MODULUS

    def product() -> int:
        value = factor()
        while rest[0] == "*":
            rest.popleft()
            value *= factor()
        return value

    def factor() -> int:
        word = rest.popleft()
        if word == "-":
            return -factor()
        if word != "(":
            return int(word)
        value = expression()
        rest.popleft()
        return value

    return expression()


def bracketed(rng: RowRandom, length: int, operators: int) -> tuple[Ints, Ints]:
    """Expressions of exactly `length` tokens, and their values. The brackets' ids follow those of the operators.

    Lengths 1 to 4 are `d`, `-d`, `(d)` and `(-d)`. A longer one is `(` A op B `)`, with A's length uniform. The trees
    grow a level at a time. No two of a row's nodes start at the same place, so that place picks a node's draws.
    """
    digits, chosen, splits = rng.integers(MODULUS, length), rng.integers(operators, length), rng.uniform(length)
    tokens = np.empty_like(digits)
    row = np.arange(len(rng))
    start, size = np.zeros_like(row), np.full_like(row, length)
    levels = []
    while len(row):
        wrapped, leaf = size >= 3, size <= 4
        tokens[row[wrapped], start[wrapped]] = PLUS + operators
        tokens[row[wrapped], (start + size - 1)[wrapped]] = PLUS + operators + 1
        negated, digit = leaf & (size % 2 == 0), digits[row, start]
        tokens[row[negated], (start + wrapped)[negated]] = MINUS
        tokens[row[leaf], (start + wrapped + negated)[leaf]] = digit[leaf]

        row, start, size = row[~leaf], start[~leaf], size[~leaf]
        left, operator = 1 + (splits[row, start] * (size - 4)).astype(np.int64), PLUS + chosen[row, start]
        tokens[row, start + 1 + left] = operator
        levels.append((np.where(negated, -digit, digit), leaf, operator))
        row, start, size = np.tile(row, 2), np.r_[start + 1, start + 2 + left], np.r_[left, size - 3 - left]

    below = np.empty(0, np.int64)  # the values of the next level: its left operands, then its right ones
    for values, leaf, operator in reversed(levels):
        a, b = np.split(below, 2)
        values[~leaf] = np.select([operator == PLUS, operator == MINUS], [a + b, a - b], a * b)
        below = values % MODULUS
    return tokens, below
