"""What a study's report holds, for each axis that runs are tested along."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pandas as pd

from ..analysis import axes
from ..analysis.summary import LEARNED
from . import language, seeds, sentences, sweeps, transfer
from .content import Grid, number
from .curves import SEED_LINES, Plot, figures, learning_plots, progress_figures, score_plot
from .leaderboard import leaderboard
from .lengths import LENGTH_NOTES, length_grids
from .paired_variants import MAX_BASELINES, difference_grids
from .plot import Guide, plot
from .sentences import band_score, describe_retest, describe_seeds
from .series import Series
from .style import Picture

_WILSON = "The interval of a single seed is over its examples."
_EXACT_MATCH = f"Exact match against distance. {SEED_LINES} {_WILSON}"
_FIRST_TOKEN = f"The accuracy of an answer's first token, for which the source must be found. {SEED_LINES}"


class AxisReport:
    notes: ClassVar[list[str]]
    plots: ClassVar[list[Plot]]  # of the scores
    card_plot: ClassVar[Plot]
    ranked_by: ClassVar[tuple[str, str]] = ("out_of_band", "score outside the band")  # a column, and its words

    def sentence(self, series: Series) -> str:
        if series.retested and (series.runs["status"] == "done").all():
            seeds = [(run["seed"], describe_retest(run)) for _, run in series.runs.iterrows()]
            return "; ".join(f"seed {seed} {words}" for seed, words in seeds) if len(seeds) > 1 else seeds[0][1]
        return describe_seeds(series.runs, series.trained_length)

    def standing(self, series: Series, run: Mapping[str, Any]) -> dict[str, str]:
        """The summary table's cells of one run that say what it was trained on, and whether it learned that."""
        learned = "unknown" if pd.isna(run["learned_band"]) else "yes" if run["learned_band"] else "no"
        learned = "n/a" if series.retested else "unknown" if series.trained_length and learned == "no" else learned
        return {
            "band": series.band,
            "seed": str(run["seed"]),
            "learned": learned if run["status"] == "done" else run["status"],
            "in band": "" if pd.isna(run["in_band"]) else band_score(run["in_band"]),
        }

    def cells(self, run: Mapping[str, Any]) -> dict[str, str]:
        """The summary table's scores of one run, after its score in the band."""
        raise NotImplementedError

    def caveats(self, series: Sequence[Series]) -> list[str]:
        """What a reader must know before trusting these scores."""
        return []

    def grids(self, series: Sequence[Series]) -> list[Grid]:
        raise NotImplementedError

    def figures(self, series: Sequence[Series]) -> list[Picture]:
        tested = [each for each in series if len(each.scores)]
        trained = [each for each in tested if len(each.training)]
        scores = [picture for kind in self.plots for picture in figures(kind, tested)]
        return (
            scores
            + progress_figures(tested)
            + [picture for kind in learning_plots() for picture in figures(kind, trained)]
        )

    def card_figure(self, series: Series) -> bytes:
        """One run's curve, for its model card."""
        kind = self.card_plot
        return plot([kind.panel("", [series])], kind.xlabel, kind.ylabel, limits=kind.limits)


def _reach(run: Mapping[str, Any]) -> str:
    return "" if pd.isna(run["reach_low"]) else f"{run['reach_low']:.0f}-{run['reach_high']:.0f}"


def _worst(run: Mapping[str, Any]) -> str:
    return "" if pd.isna(run["worst"]) else f"{run['worst']:.2f} at {run['worst_distance']:.0f}"


def _source_blind(series: Series) -> list[Guide]:
    return [Guide("best guess without the source", series.runs["source_blind"].max())]


def _input_blind(column: str, series: Series) -> list[Guide]:
    return [Guide("input-blind baseline", series.scores.groupby("length")[column].max())]


def _induction(series: Series) -> list[Guide]:
    return [Guide("induction baseline", series.scores.groupby("distance")["induction_accuracy"].mean())]


class DistanceReport(AxisReport):
    notes: ClassVar[list[str]] = [
        "The distance is the number of tokens between the source and the query. The band is the set "
        "of distances seen in training. Exact match is the share of answers that are right in every token.",
        f"A run has learned its band if its mean exact match there is at least {LEARNED}. It holds over its reach: "
        f"the unbroken span of tested distances around the band that stay at or above {LEARNED}.",
        "In band, below and above are means over the tested distances. The ratio is the mean outside the band over "
        "the mean inside it. The dashed line is the best score that is possible without reading the source. "
        "The floor is the model's score when random symbols take the source's place.",
    ]
    card_plot = score_plot("distance", "exact_match", _EXACT_MATCH, _source_blind)
    plots: ClassVar[list[Plot]] = [card_plot]

    def cells(self, run: Mapping[str, Any]) -> dict[str, str]:
        return {
            "below": number(run["below_band"]),
            "above": number(run["above_band"]),
            "worst": _worst(run),
            "ratio": number(run["ratio"]),
            "floor": number(run.get("floor")),
            "reach": _reach(run),
        }

    def grids(self, series: Sequence[Series]) -> list[Grid]:
        ranking = sweeps.diversity_grids(series) or leaderboard(series)
        return ranking + difference_grids(series, baselines=1) + transfer.gain_grids(series)

    def figures(self, series: Sequence[Series]) -> list[Picture]:
        return sweeps.diversity_figures(series) + transfer.gain_figures(series) + super().figures(series)


class StreamReport(AxisReport):
    notes: ClassVar[list[str]] = [
        "The distance is the number of tokens between a pair of control tokens. The band is the set of distances seen "
        "in training. In band, outside and reach are of teacher-forced token accuracy, the paper's measure.",
        f"A run has learned its band if its mean there is at least {LEARNED}. It holds over its reach: the unbroken "
        f"span of tested distances around the band that stay at or above {LEARNED}.",
        "Token accuracy can be high without the source ever being found. The induction baseline only continues from "
        "the last earlier occurrence of the previous token. An answer's first token cannot be had that way.",
        "Summed is token accuracy over the distances 1 to 120, and P is its part above the band over its part in the "
        "band. Both are empty unless all those distances were tested.",
    ]
    card_plot = score_plot("distance", "token_accuracy", f"Token accuracy against distance. {SEED_LINES}", _induction)
    plots: ClassVar[list[Plot]] = [
        card_plot,
        score_plot("first_token", "first_token", _FIRST_TOKEN),
        score_plot("exact_match", "exact_match", _EXACT_MATCH),
    ]

    def cells(self, run: Mapping[str, Any]) -> dict[str, str]:
        return {
            "outside": number(run["out_of_band"]),
            "summed": number(run["summed_accuracy"], 1),
            "P": number(run["p_ratio"]),
            "reach": _reach(run),
            "first token in band": number(run["first_token_in_band"]),
            "first token outside": number(run["first_token_out_of_band"]),
        }

    def grids(self, series: Sequence[Series]) -> list[Grid]:
        return sweeps.band_grids(series) + transfer.region_grids(series) + seeds.seed_grids(series)

    def figures(self, series: Sequence[Series]) -> list[Picture]:
        comparisons = sweeps.band_figures(series) + sweeps.width_figures(series) + transfer.curve_figures(series)
        with_a_choice = [each for each in series if len(each.finished) > 1 and seeds.best_run(each)]
        usual = super().figures(series)
        return comparisons + usual[:1] + figures(seeds.BEST_PLOT, with_a_choice) + usual[1:]


class TextReport(AxisReport):
    notes, ranked_by = sentences.NOTES, ("mean", "exact match")
    card_plot = score_plot(
        "distance",
        "exact_match",
        f"Exact match against distance. A line is the mean of the seeds. {_WILSON}",
        lambda series: [Guide("floor (source removed)", series.runs["floor"].mean(), label=series.label)],
    )
    plots: ClassVar[list[Plot]] = [card_plot]

    def sentence(self, series: Series) -> str:
        return sentences.describe_series(series)

    def standing(self, series: Series, run: Mapping[str, Any]) -> dict[str, str]:
        return {"seed": str(run["seed"]), "tested on": run["wording"] if run["status"] == "done" else run["status"]}

    def cells(self, run: Mapping[str, Any]) -> dict[str, str]:
        mean = "" if pd.isna(run["mean"]) else f"{run['mean']:.2f} ({run['ci_low']:.2f}-{run['ci_high']:.2f})"
        loss = number(run["plain_loss"], 3)
        return {"mean": mean, "worst": _worst(run), "floor": number(run["floor"]), "loss on plain text": loss}

    def grids(self, series: Sequence[Series]) -> list[Grid]:
        return difference_grids(series, MAX_BASELINES)


class LanguageReport(AxisReport):
    notes, card_plot = language.NOTES, language.RECALL

    def sentence(self, series: Series) -> str:
        return language.describe_series(series)

    def cells(self, run: Mapping[str, Any]) -> dict[str, str]:
        recall = {"outside": number(run["out_of_band"]), "worst": _worst(run), "floor": number(run["floor"])}
        return recall | language.loss_cells(run)

    def caveats(self, series: Sequence[Series]) -> list[str]:
        return language.caveats(series)

    def grids(self, series: Sequence[Series]) -> list[Grid]:
        return language.leaderboards(series) + difference_grids(series, baselines=1)

    def figures(self, series: Sequence[Series]) -> list[Picture]:
        tested = [each for each in series if len(each.scores)]
        return language.score_figures(tested) + progress_figures(tested) + language.learning_figures(tested)

    def card_figure(self, series: Series) -> bytes:
        return language.card_figure(series)


class LengthReport(AxisReport):
    notes = LENGTH_NOTES
    card_plot = score_plot(
        "exact_match",
        "exact_match",
        f"Exact match against length. {SEED_LINES} {_WILSON}",
        functools.partial(_input_blind, "blind_exact_match"),
        "length (tokens)",
    )
    plots: ClassVar[list[Plot]] = [
        score_plot(
            "length",
            "token_accuracy",
            f"Token accuracy against length. {SEED_LINES}",
            functools.partial(_input_blind, "blind_token_accuracy"),
            "length",
        ),
        card_plot,
    ]

    def cells(self, run: Mapping[str, Any]) -> dict[str, str]:
        return {
            "outside": number(run["out_of_band"]),
            "token accuracy": number(run["score"]),
            "input-blind": number(run["blind_score"]),
            "reach": _reach(run),
        }

    def grids(self, series: Sequence[Series]) -> list[Grid]:
        return length_grids(series)


REPORTS: dict[axes.AxisTables, AxisReport] = {
    axes.DISTANCE: DistanceReport(),
    axes.STREAM: StreamReport(),
    axes.TEXT: TextReport(),
    axes.LANGUAGE: LanguageReport(),
    axes.LENGTH: LengthReport(),
}
