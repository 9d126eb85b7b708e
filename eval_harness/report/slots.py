"""What a probe's report says and shows of the other axis, the source's slot, and of what moves with distance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ..analysis.probes import SCORED, items_of_curve, without_exposed
from ..analysis.scores import tabulate
from ..analysis.slots import slots_are_crossed
from ..results import OfProbe
from ..storage.manifests import ProbeCurve
from .series import folder_prefixes

NOTE = (
    "A source's slot is its place among its decoys, from 1 for the earliest. An earlier slot has more decoys between "
    "it and its query. A spread is the standard deviation of exact match along one axis, with the noise taken out."
)
_MOVES = {
    "slot": "an earlier slot",
    "decoys_between": "more look-alikes between it and the query",
    "query_position": "a later query, which attends to more tokens",
}
_IN_SYSTEM_PROMPT = (
    "The rules of {probe} lie in the system prompt, so distance and length move together: a farther rule also means a "
    "longer prompt. The curve mixes their effects. --probe instruction holds the length fixed."
)
_WHICH = {
    "slot": "the slot matters more than the distance",
    "distance": "the distance matters more than the slot",
    "neither": "neither the slot nor the distance detectably matters",
    "unclear": "it is not clear whether the slot or the distance matters more",
}


def slot_curves(folders: Sequence[OfProbe]) -> dict[tuple[Any, ...], pd.DataFrame]:
    """Totals by slot, under the labels of each curve in which slots and distances are crossed."""
    return {
        key: pd.DataFrame(tabulate(items, "slot")).set_index("slot")
        for key, items in _curves(folders)
        if slots_are_crossed(items)
    }


def describe_slots(row: Mapping[Any, Any], by_slot: pd.DataFrame | None) -> str | None:
    """`row` is of the summary."""
    if not row.get("matters_more") or by_slot is None:
        return None
    scores = by_slot["exact_match"]
    words = _WHICH[row["matters_more"]]
    if row["matters_more"] == "neither":
        return words
    if not pd.isna(row["slot_spread"] + row["distance_spread"]):
        words += f" (spreads of {row['slot_spread']:.2f} over slots and {row['distance_spread']:.2f} over distances)"
    if scores.nunique() > 1:
        words += f"; slot {scores.idxmax()} scores {scores.max():.2f} and slot {scores.idxmin()} {scores.min():.2f}"
    return words


def describe_what_moves(curve: ProbeCurve) -> str | None:
    if curve.in_system_prompt:
        return _IN_SYSTEM_PROMPT.format(probe=curve.probe)
    if not (moves := [_MOVES[name] for name in curve.moves_with_distance]):
        return None
    rows = f"layout {curve.layout}, anchor {curve.anchor}, filler {curve.filler}"
    return f"In these rows ({rows}) a farther source also has {' and '.join(moves)}. The curve mixes their effects."


def _curves(folders: Sequence[OfProbe]) -> Iterator[tuple[tuple[Any, ...], pd.DataFrame]]:
    for results, prefix in zip(folders, folder_prefixes(folders), strict=True):
        for curve in results.meta.curves:
            items = items_of_curve(results.items, curve)
            sourced = items[items["status"].isin(SCORED) & ~items["control"]]
            yield (prefix + curve.model, curve.probe, curve.context_length), without_exposed(sourced, curve.exposed)
