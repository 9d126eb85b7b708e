"""Choosing the items of a folder to read."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from distgen_hf.tasks.distances import format_distances

from ..errors import UsageError
from ..metrics.axes import axis_of
from ..metrics.mistakes import wrong_items
from ..metrics.probes import LABELS
from ..report.excerpts import Excerpt, probe_excerpts, spread_sample
from ..results import is_probe, load_results, run_in_study

MARGIN = 100  # characters that a long stretch of a prompt keeps at each end


@dataclass(frozen=True)
class Shown:
    excerpts: list[Excerpt]
    matching: int  # items, of which the excerpts are a sample
    note: str = ""  # why there are no prompts


def choose_items(
    folder: Path, *, wrong: bool, distance: int | None, limit: int, full: bool, plugins: list[Path]
) -> Shown:
    """`folder` holds results, or is one run of a study."""
    if limit < 1:
        raise UsageError(f"--limit {limit}: must be at least 1.")
    folder, run = run_in_study(folder)
    results = load_results(folder)
    probed, axis = is_probe(results.manifest), axis_of(results.manifest).name
    items = results.items[~results.items["control"]]
    items = items if run is None else items[items["run"] == run]
    if items.empty:
        remedy = "Repeat the probe" if probed else "Finish it, or test its models with `distgen eval`"
        raise UsageError(f"{folder} holds no items. {remedy}.")
    if distance is not None:
        tested = sorted(map(int, items[axis].unique()))
        if distance not in tested:
            raise UsageError(f"--distance {distance}: was not tested. Choose from {format_distances(tested)}.")
        items = items[items[axis] == distance]
    items = wrong_items(items) if wrong else items
    chosen = spread_sample(_in_order(items, LABELS if probed else ["run"], axis), limit)
    margin = None if full else MARGIN

    if not probed:
        from ..study.excerpts import run_excerpts  # which needs torch

        excerpts, note = run_excerpts(results, chosen, margin, plugins)
        return Shown(excerpts, len(items), note)
    excerpts = probe_excerpts(results, chosen, margin)
    no_text = "This folder holds no text of its rows. Repeating its command adds that, and scores nothing again."
    return Shown(excerpts, len(items), "" if all(each.prompt for each in excerpts) else no_text)


def _in_order(items: pd.DataFrame, labels: list[str], axis: str) -> pd.DataFrame:
    curve = items.groupby(labels, sort=False).ngroup()
    return items.assign(curve=curve).sort_values(["curve", axis, "example"])
