"""The token stream of Nevermann and Gros (arXiv 2609.11913), as a sequence of independent episodes.

R 4 91 17 5 60 R 33 8 102 7 70 2   C   R 12 99 41   C   91 17 5 60 33 8 102 7 70 2
lead, which ends in the source         gap              paste                             distance 4
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .randomness import Ints, RowRandom

CONTROL_TOKENS = ("R", "C", "S")  # their ids follow those of the symbols
LONGEST_RUN = 9
# A run's length is Binomial(9, 2/3), given that it is not 0.
_RUN_ODDS = np.array([math.comb(LONGEST_RUN, length) * 2**length for length in range(1, LONGEST_RUN + 1)])
_RUN_THRESHOLDS = _RUN_ODDS.cumsum()[:-1] / _RUN_ODDS.sum()


@dataclass(frozen=True, order=True)
class Pair:
    """A kind of episode: `S` pastes only the source's even symbols, and `C` all of them."""

    control: str
    band: tuple[int, ...]


@dataclass(frozen=True)
class Episodes:
    """Episodes that are padded to one width. The stream is `tokens[present]`."""

    tokens: Ints  # (episodes, width)
    present: NDArray[np.bool_]  # (episodes, width)
    source_offset: Ints  # (episodes, width): how far before a pasted token its source starts; 0 for other tokens
    distances: Ints  # (episodes,)

    @property
    def lengths(self) -> Ints:
        return self.present.sum(axis=1)

    @property
    def paste_lengths(self) -> Ints:
        return (self.source_offset > 0).sum(axis=1)


@dataclass(frozen=True)
class Grammar:
    pairs: tuple[Pair, ...]  # an episode is of each kind with equal odds
    symbols: int
    copy_length: int

    @property
    def shortest_episode(self) -> int:
        lead = self.copy_length + math.ceil(self.copy_length / LONGEST_RUN)
        return lead + min(min(pair.band) for pair in self.pairs) + 2

    def write(self, rng: RowRandom, asked: tuple[NDArray[np.bool_], str] | None = None) -> Episodes:
        """An episode for each of `rng`'s rows. Those marked in `asked` have that control token, and paste something."""
        kinds = rng.integers(len(self.pairs))
        if asked:
            kinds[asked[0]] = [pair.control for pair in self.pairs].index(asked[1])
        shares = rng.uniform()
        choices = [np.asarray(pair.band)[(shares * len(pair.band)).astype(np.int64)] for pair in self.pairs]
        distances = np.choose(kinds, choices)
        control = np.array([self._id(pair.control) for pair in self.pairs])[kinds, None]

        lead, in_lead, source_places = self._lead(rng)
        source = np.take_along_axis(lead, source_places, axis=1)
        selective = control == self._id("S")
        if asked:
            source[asked[0] & selective[:, 0] & (source % 2 == 1).all(axis=1), -1] -= 1
            np.put_along_axis(lead, source_places, source, axis=1)
        pasted = ~selective | (source % 2 == 0)

        gap, _ = self._runs(rng, max(max(pair.band) for pair in self.pairs))
        in_gap = np.arange(gap.shape[1]) < distances[:, None]  # the last run is cut to fit

        always = np.ones_like(selective)
        present = np.hstack([in_lead, always, in_gap, always, pasted])
        places = present.cumsum(axis=1) - 1
        source_offset = np.zeros_like(places)
        source_offset[:, -self.copy_length :] = (places[:, -self.copy_length :] - source_places[:, :1]) * pasted
        return Episodes(np.hstack([lead, control, gap, control, source]), present, source_offset, distances)

    def _lead(self, rng: RowRandom) -> tuple[Ints, NDArray[np.bool_], Ints]:
        """Whole runs until there are enough symbols for a source: the tokens, which count, and the source's places."""
        width = 2 * self.copy_length + LONGEST_RUN  # runs of one symbol, a longest run, and the next run's R
        tokens, opens_run = self._runs(rng, width)
        symbols_so_far = (~opens_run).cumsum(axis=1)
        end = (opens_run & (symbols_so_far >= self.copy_length)).argmax(axis=1, keepdims=True)
        in_lead = np.arange(width) < end
        in_source = in_lead & ~opens_run
        in_source &= symbols_so_far > np.take_along_axis(symbols_so_far, end, axis=1) - self.copy_length
        return tokens, in_lead, in_source.nonzero()[1].reshape(len(rng), self.copy_length)

    def _runs(self, rng: RowRandom, width: int) -> tuple[Ints, NDArray[np.bool_]]:
        """The first `width` tokens of a series of runs, and which of them are an `R`."""
        lengths = 1 + np.searchsorted(_RUN_THRESHOLDS, rng.uniform(width // 2 + 1), side="right")
        starts = (lengths + 1).cumsum(axis=1) - (lengths + 1)
        opens_run = np.zeros((len(rng), width + 1), dtype=bool)
        np.put_along_axis(opens_run, starts.clip(max=width), True, axis=1)
        opens_run = opens_run[:, :width]
        return np.where(opens_run, self._id("R"), rng.integers(self.symbols, width)), opens_run

    def _id(self, control: str) -> int:
        return self.symbols + CONTROL_TOKENS.index(control)
