"""Flip-flop language modelling, after Liu et al. (arXiv 2306.00946).

w 1 i 0 r 1 i 1 w 0 i 1 i 1 r 0        a history of four instructions, and a write at distance 4
"""

from dataclasses import dataclass
from random import Random

from ..model.options import require
from .episode import Episode, Token
from .episodic import EpisodeTask
from .task import register_task

WRITE, READ, IGNORE = "w", "r", "i"


@register_task("flip_flop")
class FlipFlop(EpisodeTask):
    """Read the bit of the latest write, past instructions that are to be ignored.

    The gap has only ignores, since a read there would repeat the bit from nearer by.
    """

    words, shorter = (WRITE, READ, IGNORE), "lower history"

    @dataclass(frozen=True, kw_only=True)
    class Options(EpisodeTask.Options):
        symbols: int = 2  # The number of different values that can be written.
        # How many earlier writes, reads and ignores precede the write that is asked for, and compete with it.
        history: int = 32
        # The share of the instructions before the asked write that are ignores, which change nothing. The task's
        # paper tests with 0.1 and with 0.98.
        ignores: float = 0.8

        def __post_init__(self) -> None:
            super().__post_init__()
            require(0 <= self.history < self.context_length, "history", self.history, "at least 0, and fit the context")
            require(0 <= self.ignores <= 1, "ignores", self.ignores, "from 0 to 1")

    @property
    def config_name(self) -> str:
        return f"{self.name}_{round(100 * self.options.ignores)}_{self.options.filler}"

    def episode(self, rng: Random, distance: int) -> Episode:
        symbols, ignores = self.options.symbols, self.options.ignores
        bit = rng.randrange(symbols)
        history: list[Token] = []
        for step in range(self.options.history):
            instruction = IGNORE if rng.random() < ignores else rng.choice([WRITE, READ])
            drawn = rng.randrange(symbols)
            if step == 0 or instruction == WRITE:
                instruction, stored = WRITE, drawn
            history += [instruction, stored if instruction == READ else drawn]
        gap: list[Token] = [token for _ in range(distance // 2) for token in (IGNORE, rng.randrange(symbols))]
        gap += ["_"] * (distance % 2)
        return Episode.of(lead=history, source=[WRITE, bit], gap=gap, query=[READ], answer=[bit])
