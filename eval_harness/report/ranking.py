"""The variants of a study, ranked by the mean of their seeds, and which of their differences are detectable."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ..analysis.comparison import difference
from ..analysis.intervals import SEEDS, difference_interval, mean_interval, newcombe
from ..analysis.pairing import pair_items
from ..analysis.scores import wilson
from .content import number
from .series import Series


@dataclass(frozen=True, eq=False)
class Entry:
    """One variant in a ranking."""

    series: Series
    scores: pd.Series  # It has one for each seed.

    @property
    def mean(self) -> float:
        return self.scores.mean()

    @property
    def can_be_ranked(self) -> bool:
        return not (self.series.exploratory or self.series.has_shortcut or self.scores.isna().any())

    @property
    def with_interval(self) -> str:
        if len(self.scores) < SEEDS or self.scores.isna().any():
            return number(self.mean)
        low, high = mean_interval(self.scores)
        return f"{self.mean:.2f} ({max(low, 0):.2f} to {min(high, 1):.2f})"

    @functools.cached_property
    def items(self) -> pd.DataFrame:
        """The items outside the band, if the folder has items and is ranked by their exact match."""
        items, scores = self.series.paired_items, self.series.scores
        if "distance" not in items or self.series.axis.measure != "exact_match":
            return pd.DataFrame()
        return items[~items["distance"].isin(scores.loc[scores["in_band"].eq(True), "distance"])]


class Ranking:
    """The variants that share a task and a context length. The baseline is the first of them that can be ranked."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        fair = [each for each in entries if each.can_be_ranked]
        self.baseline = fair[0] if fair else None
        self.ranked = sorted(fair, key=lambda each: -each.mean)
        self.entries = self.ranked + [each for each in entries if not each.can_be_ranked]

    def rank(self, entry: Entry) -> int | None:
        return 1 + sum(other.mean > entry.mean for other in self.ranked) if entry in self.ranked else None

    def against_baseline(self, entry: Entry) -> tuple[float, float, float] | None:
        """Give the difference and its interval, or None if the entry is the baseline or cannot be compared with it."""
        baseline = self.baseline
        if not baseline or entry is baseline or entry not in self.ranked or not _have_the_same_rows(entry, baseline):
            return None
        low, high = self._over_seeds(baseline, entry, comparisons=len(self.ranked) - 1)
        fewest, most = _over_examples(baseline, entry)
        return entry.mean - baseline.mean, max(min(low, fewest), -1), min(max(high, most), 1)

    def detectably_ahead_of(self, entry: Entry) -> list[Entry]:
        """Any two variants might have been picked to be compared, so this allows for all pairs."""
        pairs = math.comb(len(self.ranked), 2)
        return [
            other
            for other in self.ranked
            if entry in self.ranked and other.mean > entry.mean and _have_the_same_rows(entry, other)
            if self._over_seeds(entry, other, comparisons=pairs)[0] > 0 and _over_examples(entry, other)[0] > 0
        ]

    def _over_seeds(self, first: Entry, second: Entry, comparisons: int) -> tuple[float, float]:
        others = [each.scores for each in self.ranked if each not in (first, second)]
        return difference_interval(first.scores, second.scores, comparisons=comparisons, others=others)


def rankings(series: Sequence[Series], column: str) -> list[Ranking]:
    """Rank the series of each task and context length by a column of the summary."""
    tested = [Entry(each, each.seed_scores(column)) for each in series if len(each.scores)]
    settings = dict.fromkeys(each.series.setting for each in tested)
    return [Ranking([each for each in tested if each.series.setting == setting]) for setting in settings]


def _have_the_same_rows(first: Entry, second: Entry) -> bool:
    return first.series.test_rows == second.series.test_rows


def _over_examples(first: Entry, second: Entry) -> tuple[float, float]:
    """Give the interval of the second minus the first. Seeds may agree because they all met the same few examples."""
    if len(first.items) and len(second.items) and len(pairs := pair_items(first.items, second.items)):
        paired = difference(pairs)
        return paired["ci_low"], paired["ci_high"]
    rates = [(each.mean, each.series.scores["n"].min()) for each in (second, first)]
    return newcombe(*((rate, *wilson(rate, examples)) for rate, examples in rates))


def describe_ranking(ranking: Ranking, what: str) -> str | None:
    """Say who leads, and whether that is more than the luck of the seeds. `what` names the score."""
    if len(ranking.entries) < 2:
        return None
    if len(ranking.ranked) < 2 or not ranking.baseline:
        few = any(each.series.exploratory for each in ranking.entries)
        return f"no variant is ranked, since that takes two with {SEEDS} seeds each" if few else None
    best, second = ranking.ranked[:2]
    words = f"{best.series.label} has the highest {what}, {best.with_interval}"
    if best in ranking.detectably_ahead_of(second):
        return f"{words}, and is detectably ahead of the next, {second.series.label} at {second.mean:.2f}"
    words += f", but is not detectably ahead of {second.series.label} at {second.mean:.2f}"
    if better := [each for each in ranking.ranked if (change := ranking.against_baseline(each)) and change[1] > 0]:
        words += f". Detectably above {_the_baseline(ranking.baseline)}: {_names(better)}"
    return words


def describe_place(ranking: Ranking, entry: Entry, what: str) -> str:
    """Say where a ranked variant stands among its rivals."""
    words = f"has rank {ranking.rank(entry)} of {len(ranking.ranked)} by its {what}, {entry.with_interval}."
    if ranking.baseline and (change := ranking.against_baseline(entry)):
        _, low, high = change
        relation = "detectably above" if low > 0 else "detectably below" if high < 0 else "not detectably apart from"
        words += f" It is {relation} {_the_baseline(ranking.baseline)}."
    ahead, leader = ranking.detectably_ahead_of(entry), ranking.ranked[0]
    if leader.mean <= entry.mean:
        return f"{words} No variant has a higher mean"
    words += f" The leader is {leader.series.label} at {leader.mean:.2f}."
    if entry.scores.max() < leader.scores.min():
        words += " Each of the leader's seeds scores more than all of this one's."
    if ahead:
        return f"{words} It is detectably behind {_names(ahead)}"
    return f"{words} With so few seeds no lead over it is detectable, which does not show that it is as good"


def _the_baseline(baseline: Entry) -> str:
    return f"the baseline, {baseline.series.label} at {baseline.mean:.2f}"


def _names(entries: Sequence[Entry]) -> str:
    return ", ".join(each.series.label for each in entries)
