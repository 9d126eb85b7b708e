"""A probe's figures: a curve per model, and a heat map over context lengths."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..results import OfProbe
from ..storage.columns import LABELS
from .comparison import comparison_figures
from .plot import SHARE, Guide, Line, Panel, Shade, Stroke, plot
from .probe import probe_tables
from .servers import distance_label
from .slots import slot_curves
from .style import COLOURS, Picture, finish, house_style, wrapped
from .variants import as_lines
from .wrong_answers import mistake_figures

_CHANCE: dict[str, Any] = {"linestyle": ":", "linewidth": 1.2}
_EXPOSED = Stroke(
    "exposed", {"linestyle": "", "marker": "o", "markersize": 7, "markerfacecolor": "white", "markevery": 1}
)
_WINDOW: dict[str, Any] = {"linestyle": "-.", "linewidth": 1}


def probe_figures(folders: Sequence[OfProbe], differences: pd.DataFrame) -> list[Picture]:
    folders = list(map(as_lines, folders))
    results, summary = probe_tables(folders)
    if results.empty:
        return []
    bands = sorted({(band[0], band[1]) for each in folders if (band := each.meta.band)})
    captions = {
        "exact_match": "Exact match against distance, with its 95% interval.",
        "logprob": "The answer's log-probability, which still shows recall where exact match is near 0 or 1.",
    }
    with house_style():
        by_slot = slot_curves(folders)
        caption = captions["exact_match"] + (" Beside it, the same items against the source's slot." if by_slot else "")
        pictures = [Picture("distance", _curves(results, summary, bands, "exact_match", by_slot), caption)]
        if results["context_length"].nunique() > 1:
            caption = "Exact match by context length and distance. A blank cell was not tested."
            pictures.append(Picture("heatmap", _heat_maps(results, distance_label(summary)), caption))
        if results["logprob"].notna().any():
            pictures.append(Picture("logprob", _curves(results, summary, bands, "logprob", {}), captions["logprob"]))
    return pictures + comparison_figures(differences) + mistake_figures(folders)


def _curves(
    results: pd.DataFrame,
    summary: pd.DataFrame,
    bands: list[tuple[int, int]],
    column: str,
    by_slot: dict[tuple[Any, ...], pd.DataFrame],
) -> bytes:
    models, exact = list(results["model"].unique()), column == "exact_match"
    facts = summary.set_index(LABELS).to_dict("index")
    contents = []
    for (*names, context_length), group in results.groupby(
        LABELS if len(models) > len(COLOURS) else LABELS[1:], sort=False
    ):
        panel = Panel(", ".join([*names, f"context length {context_length}"]), xlabel=distance_label(summary))
        beside = Panel("the same items, by slot", xlabel="slot (1 is the earliest)")
        if len(bands) == 1:  # of several audits, no one band is true of every curve
            panel.shades.append(Shade("the data's band", bands))
        for key, curve in group.set_index("distance").groupby(LABELS, sort=False):
            panel.lines.append(Line(key[0], curve[column], (curve["ci_low"], curve["ci_high"]) if exact else None))
            panel.guides += _guides(key[0], context_length, facts[key], exact)
            if exposed := curve.index.intersection(list(map(int, facts[key]["exposed"].split()))).tolist():
                panel.lines.append(Line(key[0], curve.loc[exposed, column], stroke=_EXPOSED))
            if (slots := by_slot.get(key)) is not None:
                beside.lines.append(Line(key[0], slots[column], (slots["ci_low"], slots["ci_high"])))
        contents += [panel, beside] if by_slot else [panel]
    return plot(
        contents,
        distance_label(summary),
        "exact match" if exact else "log-probability",
        limits=SHARE if exact else None,
        labels=models,
        share_x=results["context_length"].nunique() == 1 and not by_slot,
        columns=(2 if len(contents) <= 6 else 4) if by_slot else 0,
    )


def _guides(model: str, context_length: int, facts: dict[str, Any], exact: bool) -> list[Guide]:
    guides = [Guide("floor (source removed)", facts["floor" if exact else "floor_logprob"], label=model)]
    if not pd.isna(facts["window"]) and facts["window"] < context_length:
        guides.append(Guide("attention window", x=facts["window"], style=_WINDOW, label=model))
    if exact and not pd.isna(facts["chance"]):
        guides.append(Guide("chance among the decoys", facts["chance"], style=_CHANCE))
    return guides


def _heat_maps(results: pd.DataFrame, xlabel: str) -> bytes:
    groups = list(results.groupby(LABELS[:2], sort=False))
    height = 0.4 * results["context_length"].nunique() + 1.1
    figure = Figure(figsize=(9, height * len(groups)), layout="constrained")
    for axes, (key, group) in zip(figure.subplots(len(groups), squeeze=False).flat, groups, strict=True):
        grid = group.pivot(index="context_length", columns="distance", values="exact_match")
        image = axes.imshow(grid.to_numpy(), cmap="viridis", vmin=0, vmax=1, aspect="auto", origin="lower")
        every = len(grid.columns) // 20 + 1
        axes.set_xticks(range(0, len(grid.columns), every), map(str, grid.columns[::every]))
        axes.set_yticks(range(len(grid)), map(str, grid.index))
        axes.set(xlabel=xlabel, ylabel="context length")
        axes.set_title(wrapped(", ".join(key), 90), loc="left")
        axes.grid(visible=False)
        for (row, place), score in np.ndenumerate(grid.to_numpy()):
            if every == 1 and not np.isnan(score):
                ink = "black" if score > 0.6 else "white"
                axes.text(place, row, f"{score:.2f}", ha="center", va="center", fontsize=8, color=ink)
        figure.colorbar(image, label="exact match", pad=0.01)
    return finish(figure, {})
