"""Recall in two hops: the query names an alias, whose link names the key that holds the value.

a2 k0 _ a1 k3 _ _ k3 7 _ k0 5 _ ? a1 7        two chains. The source is `k3 7`, at distance 4
"""

from dataclasses import dataclass
from random import Random
from typing import Any

from ..model.options import require
from .episode import Episode, scatter
from .episodic import EpisodeTask
from .task import register_task


@register_task("two_hop")
class TwoHop(EpisodeTask):
    """Follow an alias to its key, and give that key's value. All links come first, and the distance is the value's."""

    shorter = "lower chains"

    @dataclass(frozen=True, kw_only=True)
    class Options(EpisodeTask.Options):
        chains: int = 3  # The number of chains from an alias over a key to a value in each episode. One is asked for.
        # The number of different keys, and of different aliases, that an episode's chains are drawn from.
        keys: int = 8

        def __post_init__(self) -> None:
            super().__post_init__()
            require(2 <= self.keys <= 32_768, "keys", self.keys, "from 2 to 32,768")
            require(2 <= self.chains <= self.keys, "chains", self.chains, f"from 2 to keys ({self.keys})")

    def __init__(self, **options: Any) -> None:
        numbers = range(self.parse_options(options).keys)
        self._aliases, self._keys = [f"a{number}" for number in numbers], [f"k{number}" for number in numbers]
        self.words = (*self._aliases, *self._keys)
        super().__init__(**options)

    def episode(self, rng: Random, distance: int) -> Episode:
        count = self.options.chains
        aliases, keys = rng.sample(self._aliases, count), rng.sample(self._keys, count)
        source, *others = [(key, rng.randrange(self.options.symbols)) for key in keys]
        links = rng.sample(list(zip(aliases, keys, strict=True)), count)  # so that their order tells nothing
        in_gap = min(rng.randrange(count), distance // 2)
        return Episode.of(
            lead=[*scatter(rng, links, 4 * count), *scatter(rng, others[in_gap:], 4 * count)],
            source=source,
            gap=scatter(rng, others[:in_gap], distance),
            query=["?", aliases[0]],
            answer=source[1:],
        )
