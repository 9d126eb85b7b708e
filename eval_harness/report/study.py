"""What the report of a study, or of a test of a saved model, says."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..metrics.summary import LEARNED
from ..results import Results
from .content import Content, number, without_constant
from .diversity import diversity_grids
from .leaderboard import leaderboard
from .lengths import LENGTH_NOTES, length_grids
from .sentences import band_score, describe_retest, describe_seeds
from .series import Series, folder_prefixes, gather_series
from .transfer import transfer_grids

NOTES = [
    "The distance is the number of tokens between the source's closing bracket and the cue. The band is the set of "
    "distances seen in training. Exact match is the share of answers that are right in every token.",
    f"A run has learned its band if its mean exact match there is at least {LEARNED}. It holds over its reach: the "
    f"unbroken span of tested distances around the band that stay at or above {LEARNED}.",
    "In band, below and above are means over the tested distances. The ratio is the mean outside the band over the "
    "mean inside it. The source-blind baseline is the best score that is possible without reading the source.",
]


def study_content(folders: Sequence[Results]) -> Content:
    series = gather_series(folders)
    several = len({each.setting for each in series}) > 1
    verdicts = [(f"{s.label} ({s.setting})" if several else s.label, _sentence(s)) for s in series]
    for each in series:
        failed = each.runs[each.runs["status"] == "failed"]
        verdicts += [(run, f"failed: {error}") for run, error in zip(failed["run"], failed["error"], strict=True)]
    marked = any(each.tuned_on for each in series)
    table = [
        _row(each, run) | (_held_out(run) if marked else {}) for each in series for run in each.runs.to_dict("records")
    ]
    seen = _histories(series) + _tunings(series)
    for results, prefix in zip(folders, folder_prefixes(folders), strict=True):
        seen += [prefix + note for note in results.manifest.get("history", [])]
    if series[0].axis == "length":
        return Content(verdicts, without_constant(table, ["task", "band"]), LENGTH_NOTES + seen, length_grids(series))
    grids = (diversity_grids(series) or leaderboard(series)) + transfer_grids(series)
    return Content(verdicts, without_constant(table, ["task", "context", "band"]), NOTES + seen, grids)


def _histories(series: Sequence[Series]) -> list[str]:
    """What else a model has seen than its band, which a reader would take for unseen."""
    notes = []
    for each in series:
        notes += [f"{each.label} was also trained on {task}, at distances {band}." for task, band in each.mix.items()]
        if filler := each.settings.get("train", {}).get("filler"):
            notes.append(f"{each.name} was trained with the {filler} filler, whichever it is tested with.")
        if "init_from" in each.settings.get("model", {}):
            notes.append(f"{each.label} continues a saved model, which may have seen {each.axis}s outside this band.")
    return list(dict.fromkeys(notes))


def _tunings(series: Sequence[Series]) -> list[str]:
    groups: dict[str, list[Series]] = {}
    for each in series:
        if each.tuned_on:
            groups.setdefault(each.tuned_on, []).append(each)
    notes = []
    for tuned_on, members in groups.items():
        whose = "" if len(members) == len(series) else f" of {'; '.join(dict.fromkeys(m.label for m in members))}"
        notes.append(
            f"The study says that the settings{whose} were chosen on the distances {tuned_on}. Held out are the "
            "tested distances outside those and outside the band."
        )
    return notes


def _held_out(run: dict[Any, Any]) -> dict[str, str]:
    return {"held out": number(run.get("held_out"), 3), "worst held out": number(run.get("held_out_worst"))}


def _sentence(series: Series) -> str:
    return describe_retest(series.runs.iloc[0]) if series.retested else describe_seeds(series.runs)


def _row(series: Series, run: dict[Any, Any]) -> dict[str, str]:
    reach = "" if pd.isna(run["reach_low"]) else f"{run['reach_low']:.0f}-{run['reach_high']:.0f}"
    learned = "unknown" if pd.isna(run["learned_band"]) else "yes" if run["learned_band"] else "no"
    learned = "n/a" if series.retested else learned
    context = {} if series.context_length is None else {"context": str(series.context_length)}
    row = {"variant": series.label, "task": series.task, **context, "band": series.band, "seed": str(run["seed"])}
    row["learned"] = learned if run["status"] == "done" else run["status"]
    row["in band"] = "" if pd.isna(run["in_band"]) else band_score(run["in_band"])
    if series.axis == "length":
        row |= {"outside": number(run["out_of_band"]), "token accuracy": number(run["score"])}
        return row | {"input-blind": number(run["blind_score"]), "reach": reach}
    worst = "" if pd.isna(run["worst"]) else f"{run['worst']:.2f} at {run['worst_distance']:.0f}"
    row |= {"below": number(run["below_band"]), "above": number(run["above_band"])}
    return row | {"worst": worst, "ratio": number(run["ratio"]), "reach": reach}
