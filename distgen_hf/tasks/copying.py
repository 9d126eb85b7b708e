"""Full and selective copy, after Nevermann and Gros (arXiv 2609.11913)."""

from collections.abc import Sequence
from typing import Any

from ..model.options import require
from .delay import DelayTask
from .randomness import Ints, RowRandom
from .task import register_task


@register_task("full_copy")
class FullCopy(DelayTask):
    """Repeat the source."""

    def solve(self, source: Sequence[int]) -> list[int]:
        return list(source)

    def origins(self, source: Sequence[int]) -> list[int]:
        return list(range(len(source)))

    def blind_exact_match(self) -> float:
        return float(self.options.symbols) ** -self.options.copy_length


@register_task("selective_copy")
class SelectiveCopy(DelayTask):
    """Repeat the even symbols of a source that has as many odd ones."""

    cue = "!"

    def __init__(self, **options: Any) -> None:
        symbols = self.parse_options(options).symbols
        require(symbols >= 4 and symbols % 2 == 0, "symbols", symbols, "even and at least 4 for selective_copy")
        super().__init__(**options)

    def sources(self, rng: RowRandom, count: int) -> Ints:
        length = self.options.copy_length
        odd = rng.uniform(count, 2 * length).argsort(axis=-1) < length
        return 2 * rng.integers(self.options.symbols // 2, count, 2 * length) + odd

    def solve(self, source: Sequence[int]) -> list[int]:
        return [symbol for symbol in source if symbol % 2 == 0]

    def origins(self, source: Sequence[int]) -> list[int]:
        return [place for place, symbol in enumerate(source) if symbol % 2 == 0]

    def blind_exact_match(self) -> float:
        return float(self.options.symbols // 2) ** -self.options.copy_length
