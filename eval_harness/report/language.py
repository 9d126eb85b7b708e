"""What the report of a study of language models says and draws: recall beside the held-out loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ..analysis.intervals import SEEDS, mean_interval
from ..analysis.summary import LEARNED
from .content import Grid, counted, number
from .curves import Plot, figures, learning_plots, score_plot
from .leaderboard import leaderboard
from .numbers import spelt
from .plot import Guide, Panel, plot, range_line
from .sentences import describe_seeds, unfinished_seeds
from .series import Series
from .style import Picture

WIDE_RANGE = 50  # Distances that differ by this factor get a logarithmic axis.
NOTES = [
    "The loss is in nats a token, on held-out documents in rows of the trained length. Its rise is from the last "
    "position within that length to the last that was measured, on the same tokens. Losses can be compared only "
    "between models with the same tokenizer.",
    "Recall is the exact match of a probe whose filler is the held-out text. The distance is the number of tokens "
    "between the source and the query, and the band is the set of distances at which training asked for a fact. Keys "
    "and values are the same words as in training. The floor is the score without the source.",
    f"A run has learned its band if its mean exact match there is at least {LEARNED}, in rows of the tested length.",
]
_LEADERBOARD = " The loss and its rise have their 95% intervals over the seeds too."
RECALL = score_plot("distance", "exact_match", "Exact match against distance. A line is the mean of the seeds.")


def _loss_panel(title: str, members: Sequence[Series]) -> Panel:
    lines = [range_line(each.label, each.positions.groupby("position")["loss"]) for each in members]
    lengths = {each.setting_of("train.context_length") for each in members}
    return Panel("", lines, [Guide("the trained length", x=length) for length in lengths])


LOSS = Plot(
    "position",
    "The held-out loss in the second half of rows of each length. Every point scores the same tokens, so only the "
    "amount of text before them changes. A line is the mean of the seeds.",
    "position (tokens)",
    "held-out loss",
    _loss_panel,
    limits=None,
    log_x=True,
)


def describe_series(series: Series) -> str:
    if (done := series.finished).empty:
        return "; ".join(unfinished_seeds(series.runs))
    loss = done["loss"].mean()
    words = f"has a held-out loss of {loss:.2f} (perplexity {math.exp(min(loss, 700)):,.1f})"
    if done["loss_rise"].notna().all():
        rise = spelt(done["loss_rise"].mean(), "+")
        words += f", which changes by {rise} out to position {done['last_position'].max():,.0f}"
    if series.band:
        return f"{words}. In recall it {describe_seeds(series.runs, series.trained_length)}"
    recall = f"Without any facts in its training, it recalls {done['out_of_band'].mean():.2f} of them"
    return "; ".join([f"{words}. {recall}", *unfinished_seeds(series.runs)])


def loss_cells(run: Mapping[str, Any]) -> dict[str, str]:
    rise = "" if pd.isna(run["loss_rise"]) else f"{spelt(run['loss_rise'], '+')} at {run['last_position']:,.0f}"
    return {"loss": number(run["loss"], 3), "perplexity": number(run["perplexity"], 1), "rise of the loss": rise}


def caveats(series: Sequence[Series]) -> list[str]:
    found = []
    for each in (each for each in series if len(each.finished)):
        run = each.finished.iloc[0]
        words = f"In a context of {each.context_length:,}, a query faces {counted(int(run['decoys']), 'decoy')}."
        if exposed := str(run["exposed"]).replace(" ", ", "):
            words += f" At a distance of {exposed} the source cannot take every place among them, which is easier."
        found.append(words)
        if each.settings["eval"]["split"] == "validation":
            found.append("These scores are of the validation documents, and not of the test's.")
    if len({each.settings["task"]["corpus_sha256"] for each in series}) > 1:
        found.append("These runs differ in their corpus or their tokenizer, so their losses cannot be compared.")
    if not any(each.band for each in series):
        found.append("A small model seldom learns to recall from plain text. To teach it, add train.facts=0.75.")
    return list(dict.fromkeys(found))


def leaderboards(series: Sequence[Series]) -> list[Grid]:
    """Give one for each context length."""
    return [
        replace(grid, title=f"{grid.title}: {setting}")
        for setting, members in _by_setting(series).items()
        for grid in leaderboard(members, _losses_over_seeds, _LEADERBOARD)
    ]


def _losses_over_seeds(series: Series) -> dict[str, str]:
    done = series.finished
    rise = _with_interval(done["loss_rise"], "+.2f")
    rise += f" at {done['last_position'].max():,.0f}" if rise else ""
    return {"loss": _with_interval(done["loss"], ".3f"), "rise of the loss": rise}


def _with_interval(values: pd.Series, form: str) -> str:
    if values.isna().any():
        return ""
    interval = (
        " ({} to {})".format(*(format(end, form) for end in mean_interval(values))) if len(values) >= SEEDS else ""
    )
    return format(values.mean(), form) + interval


def score_figures(series: Sequence[Series]) -> list[Picture]:
    """Each context length has a figure of its own, so that no line mixes a longer row with a farther source."""
    pictures = []
    for place, length in enumerate(sorted({each.context_length or 0 for each in series})):
        members = [each for each in series if each.context_length == length]
        name = f"{RECALL.name}-{length}" if place else RECALL.name
        pictures += figures(replace(RECALL, name=name, log_x=_spans_widely(members)), members)
    return pictures + figures(LOSS, _longest_of_each(series))


def learning_figures(series: Sequence[Series]) -> list[Picture]:
    trained, (answers, loss) = _longest_of_each(series), learning_plots()
    loss = replace(loss, caption="The loss on the plain text of the training rows. Each line is one seed.")
    return figures(loss, trained) + figures(answers, [each for each in trained if each.band])


def card_figure(series: Series) -> bytes:
    """Draw the recall of a model that was trained on facts, and otherwise its loss."""
    kind = RECALL if series.band else LOSS
    log_x = kind.log_x or _spans_widely([series])
    return plot([kind.panel("", [series])], kind.xlabel, kind.ylabel, limits=kind.limits, log_x=log_x)


def _by_setting(series: Sequence[Series]) -> dict[str, list[Series]]:
    groups: dict[str, list[Series]] = {}
    for each in sorted(series, key=lambda each: each.context_length or 0):
        groups.setdefault(each.setting, []).append(each)
    return groups


def _longest_of_each(series: Sequence[Series]) -> list[Series]:
    """Runs that differ only in their test share a model. That of the longest context has the longest curve."""
    return list({each.label: each for each in sorted(series, key=lambda each: each.context_length or 0)}.values())


def _spans_widely(series: Sequence[Series]) -> bool:
    distances = pd.concat([each.scores["distance"] for each in series])
    return bool(0 < WIDE_RANGE * distances.min() <= distances.max())
