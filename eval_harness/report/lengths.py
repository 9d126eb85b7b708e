"""The tables of a length study: tasks by encodings, plain beside randomized, and what randomizing gains."""

from collections.abc import Sequence
from statistics import fmean

import pandas as pd

from ..analysis.summary import LEARNED
from .content import Grid, counted, number
from .numbers import spelt
from .series import Series

LEVELS = {"regular": "R", "deterministic context-free": "DCF", "context-sensitive": "CS"}
LENGTH_NOTES = [
    "The band is the set of input lengths seen in training. In band and outside are mean exact matches: the share of "
    "answers that are right in every token. Token accuracy is the mean over the tested lengths outside the band.",
    f"A run has learned its band if its mean exact match there is at least {LEARNED}. It holds over its reach: the "
    f"unbroken span of tested lengths around the band whose exact match stays at or above {LEARNED}.",
    "The input-blind baseline knows the length but not the input, and always gives the commonest answer tokens. Token "
    "accuracy means little until it is above that.",
]
_IN_HEADING = ("encoding=", "positions=", "position_options")  # other swept keys get rows of their own
Pair = tuple[Series, Series]  # plain, randomized


def length_grids(series: Sequence[Series]) -> list[Grid]:
    scored = [each for each in series if each.runs["score"].notna().any()]
    if not scored:
        return []
    pairs = _pairs(scored)
    reading = (
        "Each cell is the mean over all finished seeds, and over the tested lengths outside the band. A * stands for "
        "a seed that did not learn its band, whose score says nothing about generalization. Levels are regular (R), "
        "deterministic context-free (DCF) and context-sensitive (CS). The best run is picked on the test lengths, so "
        "it flatters."
    )
    return [
        Grid("Token accuracy outside the band", _rows(scored, pairs, "score", "blind_score"), reading + _gain(pairs)),
        Grid("Exact match outside the band", _rows(scored, pairs, "out_of_band", "source_blind"), "As above."),
    ]


def _pairs(series: Sequence[Series]) -> list[Pair]:
    """Series of one folder whose settings differ in their positions alone."""

    def rest(each: Series) -> str:
        return each.identity("model.positions", "model.position_options")

    plain = {rest(each): each for each in series if each.runs["positions"].iloc[0] == "sequential"}
    randomized = [each for each in series if each.runs["positions"].iloc[0] == "randomized"]
    return [(plain[rest(each)], each) for each in randomized if rest(each) in plain]


def _rows(series: Sequence[Series], pairs: list[Pair], column: str, blind: str) -> list[dict[str, str]]:
    encodings = list(dict.fromkeys(each.runs["encoding"].iloc[0] for each in series))
    beside = sorted(series, key=lambda s: (encodings.index(s.runs["encoding"].iloc[0]), any(s is b for _, b in pairs)))
    names = list(dict.fromkeys(map(_heading, beside)))
    groups: dict[str, list[Series]] = {}
    for each in sorted(series, key=lambda each: [*LEVELS, _level(each)].index(_level(each))):
        mixed = len({_lengths(other) for other in series if other.task == each.task}) > 1
        swept = [word for word in each.swept if not word.startswith(_IN_HEADING)]
        words = [each.task, *swept, _lengths(each)] if mixed else [each.task, *swept]
        groups.setdefault(", ".join(words), []).append(each)

    def row(task: str, members: Sequence[Series], whole: bool) -> dict[str, str]:
        cells = {"task": task, "level": "" if whole else LEVELS.get(_level(members[0]), _level(members[0]))}
        cells["input-blind"] = number(fmean(each.runs[blind].mean() for each in members))
        for name in names:
            own = [each for each in members if _heading(each) == name]
            complete = len(own) == len(groups) if whole else bool(own)  # a mean over fewer tasks would not compare
            marks = "" if whole else "*" * sum(len(each.unlearned) for each in own)
            # The space keeps a variant that is called `task` apart from that heading, and lets the heading wrap.
            cells[name.replace("+", " +") + " "] = number(_mean(own, column)) + marks if complete else ""
        if pairs:
            own_pairs = [pair for pair in pairs if any(pair[0] is each for each in members)]
            cells["mean gain"] = spelt(_mean_gain(own_pairs, column), "+") if own_pairs else ""
        return cells | {"best run": "" if whole else number(pd.concat(each.runs for each in members)[column].max())}

    rows = [row(task, members, whole=False) for task, members in groups.items()]
    return rows + ([row("mean", series, whole=True)] if len(rows) > 1 else [])


def _heading(series: Series) -> str:
    return ", ".join([series.name, *(word for word in series.swept if word.startswith(_IN_HEADING))])


def _lengths(series: Series) -> str:
    """Scores and baselines are means over these, so series that differ in them cannot share a row."""
    tested = series.scores["length"]
    return f"band {series.band}, {tested.nunique()} lengths from {tested.min()} to {tested.max()}"


def _gain(pairs: list[Pair]) -> str:
    if not pairs:
        return ""
    learned = [pair for pair in pairs if all(each.runs["learned_band"].fillna(False).all() for each in pair)]
    sentence = (
        f" The mean gain from randomizing is {100 * _mean_gain(pairs, 'score'):+.1f} points "
        f"over {counted(len(pairs), 'pair')}"
    )
    if not learned:
        return f"{sentence}; in none of them did every seed learn its band."
    gain = 100 * _mean_gain(learned, "score")
    return f"{sentence}, and {gain:+.1f} over the {len(learned)} in which every seed learned its band."


def _level(series: Series) -> str:
    return next(filter(None, series.runs["level"].dropna()), "")


def _mean(series: Sequence[Series], column: str) -> float:
    return fmean(each.runs[column].mean() for each in series)


def _mean_gain(pairs: list[Pair], column: str) -> float:
    return _mean([randomized for _, randomized in pairs], column) - _mean([plain for plain, _ in pairs], column)
