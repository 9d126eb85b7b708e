"""Seven ordinary mistakes, each of which once passed for a result."""

import numpy as np
import torch

from distgen_hf import FILLER, DelayTask, Encoding, Episode, EpisodeTask, register_encoding, register_task


@register_encoding("no_mask")
class NoMask(Encoding):
    def attend(self, query, key, value, frame):
        weights = (query @ key.mT).softmax(dim=-1)
        return weights @ value, weights


@register_encoding("wrong_roll")
class WrongRoll(Encoding):
    def embed(self, hidden, positions):
        return hidden + hidden.roll(-1, dims=1)


@register_encoding("misspelt")
class Misspelt(Encoding):
    def biass(self, query, key, frame):
        return -frame.offsets.clamp(min=0).log1p()


@register_encoding("flipped_sign")
class FlippedSign(Encoding):
    def bias(self, query, key, frame):
        return -(-frame.offsets).clamp(min=0).log1p()


@register_encoding("from_arange")
class FromArange(Encoding):
    def bias(self, query, key, frame):
        distances = torch.arange(query.shape[2])[:, None] - torch.arange(key.shape[2])
        return -distances.abs().log1p()[None, None]


@register_task("guessable")
class Guessable(DelayTask):
    def sources(self, rng, count):
        return np.sort(rng.integers(self.options.symbols, count, 60))

    def solve(self, source):
        return [max(source)]


@register_task("answer_in_cue")
class AnswerInCue(EpisodeTask):
    def episode(self, rng, distance):
        value = rng.randrange(self.options.symbols)
        return Episode.of(source=["[", value], gap=[FILLER] * distance, query=[value, "?"], answer=[value])
