"""Length tasks that need a stack."""

from collections.abc import Sequence

import numpy as np

from .expressions import MODULUS, bracketed, evaluate
from .length import BITS, DIGITS, END, END_WORD, LengthTask, column
from .randomness import Ints, RowRandom
from .task import IGNORED, register_task

POP, PUSH_0 = 2, 3


class ContextFree(LengthTask):
    level = "deterministic context-free"


@register_task("stack_manipulation")
class StackManipulation(ContextFree):
    """A stack of bits, top first, after some pops and pushes."""

    input_words, answer_words = (*BITS, "pop", "push0", "push1"), (*BITS, END_WORD)

    def slots(self, length: int) -> int:
        return length + 1

    def solve(self, source: Sequence[int]) -> list[int]:
        stack: list[int] = []
        for token in source:
            if token != POP:
                stack.append(token if token < POP else token - PUSH_0)
            elif stack:
                stack.pop()
        return [*reversed(stack), END]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        given = np.arange(length) <= column(rng.integers(length - 1))
        inputs = np.where(given, rng.integers(2, length), POP + rng.integers(3, length))
        # A push survives if the stack never again gets lower than that push left it.
        pushes = inputs != POP
        height = np.where(pushes, 1, -1).cumsum(axis=1)[:, ::-1]
        survives = pushes[:, ::-1] & (height == np.minimum.accumulate(height, axis=1))
        answers = np.full((len(rng), length + 1), IGNORED)
        count = column(survives.sum(axis=1))
        answers[np.arange(length + 1) < count] = inputs[:, ::-1][survives] % PUSH_0
        np.put_along_axis(answers, count, END, axis=1)
        return inputs, answers


@register_task("reverse_string")
class ReverseString(ContextFree):
    """The bits, reversed."""

    def slots(self, length: int) -> int:
        return length

    def solve(self, source: Sequence[int]) -> list[int]:
        return list(reversed(source))

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        bits = self.random_words(rng, length)
        return bits, bits[:, ::-1]


@register_task("modular_arithmetic_brackets")
class ModularArithmeticBrackets(ContextFree):
    """The value mod 5 of an expression with brackets."""

    input_words, answer_words = (*DIGITS, *"+-*()"), DIGITS

    def solve(self, source: Sequence[int]) -> list[int]:
        return [evaluate([self.input_words[token] for token in source])]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        inputs, values = bracketed(rng, length, operators=3)
        return inputs, column(values)


@register_task("solve_equation")
class SolveEquation(ContextFree):
    """The digit x that makes an equation true mod 5."""

    input_words, answer_words, shortest = (*DIGITS, *"+-()x="), DIGITS, 3

    def solve(self, source: Sequence[int]) -> list[int]:
        *left, _, right = (self.input_words[token] for token in source)
        return [x for x in range(MODULUS) if evaluate([word.replace("x", str(x)) for word in left]) == int(right)]

    def sample(self, rng: RowRandom, length: int) -> tuple[Ints, Ints]:
        left, values = bracketed(rng, length - 2, operators=2)
        # As in the authors' code, x is the first digit from a random place on, wrapping around.
        ahead = (np.arange(length - 2) - column(rng.integers(length - 2))) % (length - 2)
        hidden = column(np.where(left < MODULUS, ahead, length).argmin(axis=1))
        answers = np.take_along_axis(left, hidden, axis=1)
        np.put_along_axis(left, hidden, self.input_words.index("x"), axis=1)
        return np.column_stack([left, np.full_like(values, self.input_words.index("=")), values]), answers
