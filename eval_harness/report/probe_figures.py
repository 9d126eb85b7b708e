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
from .style import COLOURS, Picture, finish, house_style, is_narrow, wrapped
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
        pictures = [Picture("distance", _curves(results, summary, bands, "exact_match"), captions["exact_match"])]
        if by_slot := slot_curves(folders):
            caption = "The same items against the source's slot, which is its place among its decoys."
            pictures.append(Picture("slots", _slots(by_slot, list(results["model"].unique())), caption))
        if results["context_length"].nunique() > 1:
            caption = "Exact match by context length and distance. A blank cell was not tested."
            pictures.append(Picture("heatmap", _heat_maps(results, distance_label(summary)), caption))
        if results["logprob"].notna().any():
            pictures.append(Picture("logprob", _curves(results, summary, bands, "logprob"), captions["logprob"]))
    return pictures + comparison_figures(differences) + mistake_figures(folders)


def _panel_title(key: tuple[Any, ...], models: Sequence[str]) -> str:
    """Models share a panel while colours can tell them apart."""
    model, probe, context_length = key
    return ", ".join([*[model] * (len(models) > len(COLOURS)), probe, f"context length {context_length}"])


def _curves(results: pd.DataFrame, summary: pd.DataFrame, bands: list[tuple[int, int]], column: str) -> bytes:
    models, exact = list(results["model"].unique()), column == "exact_match"
    facts, panels = summary.set_index(LABELS).to_dict("index"), dict[str, Panel]()
    # Of several bands, none is true of every curve.
    shades = [Shade("distances in your data", bands)] if len(bands) == 1 else []
    for key, curve in results.set_index("distance").groupby(LABELS, sort=False):
        (model, _, context_length), title = key, _panel_title(key, models)
        panel = panels.setdefault(title, Panel(title, shades=shades))
        panel.lines.append(Line(model, curve[column], (curve["ci_low"], curve["ci_high"]) if exact else None))
        panel.guides += _guides(model, context_length, facts[key], exact)
        if exposed := curve.index.intersection(list(map(int, facts[key]["exposed"].split()))).tolist():
            panel.lines.append(Line(model, curve.loc[exposed, column], stroke=_EXPOSED))
    return plot(
        list(panels.values()),
        distance_label(summary),
        "exact match" if exact else "log-probability",
        limits=SHARE if exact else None,
        labels=models,
        share_x=results["context_length"].nunique() == 1,
    )


def _slots(by_slot: dict[tuple[Any, ...], pd.DataFrame], models: Sequence[str]) -> bytes:
    panels: dict[str, Panel] = {}
    for key, slots in by_slot.items():
        line, title = Line(key[0], slots["exact_match"], (slots["ci_low"], slots["ci_high"])), _panel_title(key, models)
        panels.setdefault(title, Panel(title)).lines.append(line)
    xlabel = "slot (1 is the earliest)"
    return plot(list(panels.values()), xlabel, "exact match", limits=SHARE, labels=models, share_x=False)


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
        every = len(grid.columns) // (6 if is_narrow() else 20) + 1
        axes.set_xticks(range(0, len(grid.columns), every), map(str, grid.columns[::every]))
        axes.set_yticks(range(len(grid)), map(str, grid.index))
        axes.set(xlabel=xlabel, ylabel="context length")
        axes.set_title(wrapped(", ".join(key), 32 if is_narrow() else 90), loc="left")
        axes.grid(visible=False)
        for (row, place), score in np.ndenumerate(grid.to_numpy()):
            if every == 1 and not np.isnan(score):
                ink = "black" if score > 0.6 else "white"
                axes.text(place, row, f"{score:.2f}", ha="center", va="center", fontsize=8, color=ink)
        figure.colorbar(image, label="exact match", pad=0.01)
    return finish(figure, {})
