"""Mistakes that show only in long rows, at far distances, or in some of the examples."""

import math

from distgen_hf import FILLER, Encoding, Episode, EpisodeTask, register_encoding, register_task, scatter


@register_encoding("scaled_by_keys")
class ScaledByKeys(Encoding):
    trained_length = 256

    def transform(self, query, key, frame):
        return 2 * query * max(1, math.log(key.shape[2]) / math.log(self.trained_length)), key


@register_encoding("scaled_past_2000")
class ScaledPast2000(ScaledByKeys):
    trained_length = 2000


class Repeating(EpisodeTask):
    colours = ("red", "green", "blue", "grey")
    words = ("hat", "cup", *colours)

    def episode(self, rng, distance):
        source = [rng.choice(["hat", "cup"]), rng.choice(self.colours)]
        gap = scatter(rng, [source], distance) if distance >= 2 and self.repeats(rng, distance) else [FILLER] * distance
        return Episode.of(source=source, gap=gap, query=["?", source[0]], answer=source[1:])


@register_task("repeats_often")
class RepeatsOften(Repeating):
    def repeats(self, rng, distance):
        return rng.random() < 0.4


@register_task("repeats_from_60")
class RepeatsFrom60(Repeating):
    def repeats(self, rng, distance):
        return distance >= 60
