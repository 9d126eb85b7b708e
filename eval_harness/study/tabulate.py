"""From runs and their outcomes to the results, summary and training tables."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import pandas as pd

from distgen_hf.tasks.distances import format_distances, parse_distances

from ..metrics.summary import summarize
from ..results import axis_of
from .expand import Run
from .saved import fingerprint, load_model

_LABELS = ["run", "variant", "task", "encoding", "positions", "seed", "context_length"]
_SCORES = ["in_band", "n", "exact_match", "ci_low", "ci_high", "token_accuracy", "logprob"]
# Summary column -> the column of the results that it is the mean of, over the lengths outside the band.
_LENGTH_MEANS = {"score": "token_accuracy", "blind_score": "blind_token_accuracy", "source_blind": "blind_exact_match"}


def describe(run: Run) -> dict[str, Any]:
    """A run as the manifest records it. A dataset or a model is known by its content, wherever it lies."""
    settings = run.settings.shareable()
    if stored := run.settings.open_dataset():
        settings["dataset"] = stored.fingerprint
    if parent := run.settings.model.get("init_from"):
        settings["model"]["init_from"] = fingerprint(load_model(parent))
    return {"variant": run.variant, "swept": run.swept, "settings": settings}


def tabulate(
    runs: Mapping[str, Mapping[str, Any]], outcomes: Mapping[str, Mapping[str, Any]]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Every run gets its row of the summary, whether it is done, failed or still pending."""
    axis = axis_of({"runs": runs})
    results, summary, training = [], [], []
    for name, run in runs.items():
        settings, outcome = run["settings"], outcomes[name]
        task, model, band = settings["task"], settings["model"], parse_distances(settings["train"][f"{axis}s"])
        values = (name, run["variant"], task["name"], model["encoding"], model["positions"], settings["seed"])
        labels = dict(zip(_LABELS, (*values, task.get("context_length")), strict=True)) | run["swept"]
        row = labels | {"band": format_distances(band), "error": outcome.get("error", "")}
        if "scores" not in outcome:
            summary.append(row | {"status": "failed" if "error" in outcome else "pending"})
            continue
        scores = outcome["scores"]
        row |= summarize({score[axis]: score["exact_match"] for score in scores}, band)
        if tuned_on := settings["eval"].get("tuned_on"):
            known = {*band, *parse_distances(tuned_on)}
            scores = [score | {"held_out": score[axis] not in known} for score in scores]
            row |= {"tuned_on": tuned_on} | _held_out_facts(scores)
        row |= _length_facts(outcome) if axis == "length" else {"source_blind": outcome["source_blind"]}
        row |= {"seconds": round(outcome["seconds"], 1), "ms_per_step": outcome.get("ms_per_step")}
        summary.append(row | {"status": "done"})
        results += [labels | score for score in scores]
        training += [{"run": name, **point} for point in outcome.get("curve", [])]

    swept = list(dict.fromkeys(key for run in runs.values() for key in run["swept"]))
    blind = ["blind_exact_match", "blind_token_accuracy"] if axis == "length" else []
    facts = [*summarize({0: 1.0}, [0]), *([*_LENGTH_MEANS, "level"] if axis == "length" else ["source_blind"])]
    marked = any("tuned_on" in run["settings"]["eval"] for run in runs.values())
    facts += ["tuned_on", "held_out", "held_out_worst"] * marked
    types = dict.fromkeys(["worst_distance", "reach_low", "reach_high"], "Int64") | {"learned_band": "boolean"}
    table = pd.DataFrame(
        summary, columns=[*_LABELS, "band", "status", *facts, "seconds", "ms_per_step", "error", *swept]
    )
    return (
        pd.DataFrame(results, columns=[*_LABELS, axis, *_SCORES, *blind, *["held_out"] * marked, *swept]),
        table.astype(types).rename(columns={"worst_distance": f"worst_{axis}"}),
        pd.DataFrame(training, columns=["run", "step", "loss", "exact_match"]),
    )


def _held_out_facts(scores: list[dict[str, Any]]) -> dict[str, float]:
    held_out = [score["exact_match"] for score in scores if score["held_out"]]
    return {"held_out": fmean(held_out), "held_out_worst": min(held_out)} if held_out else {}


def _length_facts(outcome: Mapping[str, Any]) -> dict[str, Any]:
    unseen = [score for score in outcome["scores"] if not score["in_band"]]
    means = {name: fmean(score[column] for score in unseen) for name, column in _LENGTH_MEANS.items() if unseen}
    return means | {"level": outcome["level"]}
