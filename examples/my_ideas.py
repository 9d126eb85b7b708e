"""An encoding and two tasks of your own. `examples/my_ideas.yaml` trains them."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from torch import Tensor

from distgen_hf import DelayTask, Encoding, Episode, EpisodeTask, Frame, register_encoding, register_task, scatter


@register_encoding("log_decay")
class LogDecay(Encoding):
    """Lowers each logit by the logarithm of how far back the key is."""

    @dataclass(frozen=True)
    class Options:
        strength: float = 1.0

    def bias(self, query: Tensor, key: Tensor, frame: Frame) -> Tensor:
        return -self.options.strength * frame.offsets.clamp(min=0).log1p()


@register_task("reverse_copy")
class ReverseCopy(DelayTask):
    """Repeat the source backwards."""

    def solve(self, source: Sequence[int]) -> list[int]:
        return list(reversed(source))


@register_task("colour_of")
class ColourOf(EpisodeTask):
    """Name the colour of one of two things."""

    things, colours = ("hat", "cup", "pen"), ("red", "green", "blue", "grey")
    words = (*things, *colours)

    def episode(self, rng: Random, distance: int) -> Episode:
        source, decoy = [(thing, rng.choice(self.colours)) for thing in rng.sample(self.things, 2)]
        in_gap = distance >= 2 and rng.random() < 0.5  # so that the latest fact is not always the right one
        return Episode.of(
            lead=scatter(rng, [] if in_gap else [decoy], 8),
            source=source,
            gap=scatter(rng, [decoy] if in_gap else [], distance),
            query=["?", source[0]],
            answer=source[1:],
        )
