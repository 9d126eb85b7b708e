"""From a study's runs and their outcomes to the results, summary and training tables."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import pandas as pd

from ..storage.bands import band_points
from ..storage.manifests import RunRecord, StudyManifest
from .axes import AXES, Outcome
from .scores import TOTALS
from .summary import summarize

LABELS = ["run", "variant", "task", "encoding", "positions", "seed", "context_length"]
_CURVE_SUMMARY = list(summarize({0: 1.0}, [0]))
_SUMMARY_TYPES = {"worst_distance": "Int64", "reach_low": "Int64", "reach_high": "Int64", "learned_band": "boolean"}


def tabulate_runs(
    manifest: StudyManifest, outcomes: Mapping[str, Outcome]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Every run gets its row of the summary, whether it is done, failed or still pending."""
    axis, runs = AXES[manifest.axis], manifest.runs
    results, summary, training = [], [], []
    for name, run in runs.items():
        outcome, labels, band = outcomes[name], labels_of(name, run), axis.band(run.settings)
        row = labels | {"band": band, "error": outcome.get("error", "")}
        if "scores" not in outcome:
            summary.append(row | {"status": "failed" if "error" in outcome else "pending"})
            continue
        scores = outcome["scores"]
        row |= summarize({score[axis.name]: score[axis.measure] for score in scores}, band_points(band))
        row |= axis.summarize(outcome, band_points(band))
        if tuned_on := run.settings["eval"].get("tuned_on"):
            known = {*band_points(band), *band_points(tuned_on)}
            scores = [score | {"held_out": score[axis.name] not in known} for score in scores]
            row |= {"tuned_on": tuned_on} | _held_out(scores, axis.measure)
        row |= {"status": "done", "seconds": round(outcome["seconds"], 1), "ms_per_step": outcome.get("ms_per_step")}
        summary.append(row)
        results += [labels | score for score in scores]
        training += [{"run": name, **point} for point in outcome.get("curve", [])]

    swept = list(dict.fromkeys(key for run in runs.values() for key in run.swept))
    score_columns = [axis.name, "in_band", *TOTALS, *axis.score_columns]
    summary_columns = ["band", "status", *_CURVE_SUMMARY, *axis.summary_columns]
    if any("tuned_on" in run.settings["eval"] for run in runs.values()):
        score_columns += ["held_out"]
        summary_columns += ["tuned_on", "held_out", "held_out_worst"]
    summary_table = pd.DataFrame(
        summary, columns=[*LABELS, *summary_columns, "seconds", "ms_per_step", "error", *swept]
    )
    return (
        pd.DataFrame(results, columns=[*LABELS, *score_columns, *swept]),
        summary_table.astype(_SUMMARY_TYPES).rename(columns={"worst_distance": f"worst_{axis.name}"}),
        pd.DataFrame(training, columns=["run", "step", "loss", "exact_match"]),
    )


def labels_of(name: str, run: RunRecord) -> dict[str, Any]:
    """The `LABELS` of a run, and its swept keys."""
    settings = run.settings
    return {
        "run": name,
        "variant": run.variant,
        "task": settings["task"]["name"],
        "encoding": settings["model"].get("encoding", ""),
        "positions": settings["model"]["positions"],
        "seed": settings["seed"],
        "context_length": settings["task"].get("context_length"),
        **run.swept,
    }


def _held_out(scores: list[dict[str, Any]], measure: str) -> dict[str, float]:
    held_out = [score[measure] for score in scores if score["held_out"]]
    return {"held_out": fmean(held_out), "held_out_worst": min(held_out)} if held_out else {}
