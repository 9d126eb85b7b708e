"""Multi-query associative recall, after Arora et al. (arXiv 2312.04927).

k5 2 _ k1 7 _ k3 0 _ ? k1 7 ? k3 0 ? k5 2        three pairs. The tested one is k1, at distance 4
"""

from dataclasses import dataclass
from random import Random
from typing import Any

from ..model.options import require
from .episode import Episode, Recall, scatter
from .episodic import EpisodeTask
from .task import register_task


@register_task("associative_recall")
class AssociativeRecall(EpisodeTask):
    """Give the value of each key, in any order, after a list of pairs. The first query is the tested one."""

    shorter = "lower pairs"

    @dataclass(frozen=True, kw_only=True)
    class Options(EpisodeTask.Options):
        pairs: int = 8  # The number of pairs of a key and a value in each list.
        keys: int = 32  # The number of different symbols that the keys of a list are drawn from.

        def __post_init__(self) -> None:
            super().__post_init__()
            require(2 <= self.keys <= 65_536, "keys", self.keys, "from 2 to 65,536")
            require(2 <= self.pairs <= self.keys, "pairs", self.pairs, f"from 2 to keys ({self.keys})")

    def __init__(self, **options: Any) -> None:
        self.words = tuple(f"k{number}" for number in range(self.parse_options(options).keys))
        super().__init__(**options)

    def episode(self, rng: Random, distance: int) -> Episode:
        count = self.options.pairs
        tested, *others = [(key, rng.randrange(self.options.symbols)) for key in rng.sample(self.words, count)]
        in_gap = min(rng.randrange(count), distance // 2)
        tokens = [*scatter(rng, others[in_gap:], 3 * count), *tested, *scatter(rng, others[:in_gap], distance)]
        recalls = []
        for key, value in (tested, *rng.sample(others, len(others))):
            source, query = tokens.index(key), len(tokens)
            recalls.append(Recall(range(source, source + 2), range(query, query + 2), range(query + 2, query + 3)))
            tokens += ["?", key, value]
        return Episode(tokens, tested=recalls[0], others=recalls[1:])
