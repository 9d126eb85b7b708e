"""Choosing the items of a folder to read."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from distgen_hf.tasks.distances import format_distances

from ..analysis.axes import AXES
from ..analysis.mistakes import wrong_items
from ..errors import UsageError
from ..folders.kind import load_results
from ..folders.scores import ProbeResults, ScoredFolder, run_in_study
from ..report.excerpts import Excerpt, probe_excerpts, spread_sample
from ..storage.columns import LABELS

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
    if not isinstance(results, ScoredFolder):
        remedy = "Give a study, a test or a probe, such as a tuning's before or after"
        raise UsageError(f"{folder} is of the kind '{results.meta.kind}'. {remedy}.")
    axis = AXES[results.meta.axis].name
    items = results.items[~results.items["control"]]
    items = items if run is None else items[items["run"] == run]
    if items.empty:
        raise UsageError(f"{folder} holds no items. {results.if_no_items}.")
    if distance is not None:
        tested = sorted(map(int, items[axis].unique()))
        if distance not in tested:
            raise UsageError(f"--distance {distance}: was not tested. Choose from {format_distances(tested)}.")
        items = items[items[axis] == distance]
    items = wrong_items(items) if wrong else items
    labels = [label for label in ("run", *LABELS, "variant", "condition") if label in items]
    curve = items.groupby(labels, sort=False, dropna=False).ngroup()
    chosen = spread_sample(items.assign(curve=curve).sort_values(["curve", axis, "example"]), limit)
    excerpts, note = _excerpts(results, chosen, None if full else MARGIN, plugins)
    return Shown(excerpts, len(items), note)


@functools.singledispatch
def _excerpts(results: Any, items: pd.DataFrame, margin: int | None, plugins: list[Path]) -> tuple[list[Excerpt], str]:
    """A study's rows are generated again, which needs torch."""
    from ..studies.excerpts import run_excerpts

    return run_excerpts(results, items, margin, plugins)


@_excerpts.register
def _(results: ProbeResults, items: pd.DataFrame, margin: int | None, plugins: list[Path]) -> tuple[list[Excerpt], str]:
    excerpts = probe_excerpts(results, items, margin)
    no_text = "This folder holds no text of its rows. Repeating its command adds that."
    return excerpts, "" if all(each.prompt for each in excerpts) else no_text
