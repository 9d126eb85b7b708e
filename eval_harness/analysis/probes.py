"""From a probe's items to its tables."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd

from ..storage.columns import ITEM_COLUMNS
from ..storage.manifests import ProbeCurve, ProbeManifest
from . import slots, verdict
from .intervals import newcombe
from .scores import TOTALS, tabulate, totals

_TOKEN_COUNTS = ["prompt_tokens", "cached_tokens", "completion_tokens"]
_USAGE = [*_TOKEN_COUNTS, "approximate", "count_error", "count_error_low", "count_error_high", "unfinished"]
_JOIN_TOKENS = 2  # by which counts may vary where a message meets its template
SCORED = ("ok", "unverified", "over_limit")  # an item with any other status is not counted, and is tried again
FLOOR_CONDITION = "far"  # the one condition of an explanation under which its controls are asked
_SETTINGS = ["prompt", "layout", "anchor", "filler", "shots", "decoys", "window"]
_SUMMARY = [
    *("status", "signal", "near_distance", "near", "holds_to", "worst", "worst_distance", "mean", "ci_low", "ci_high"),
    *("floor", "floor_logprob", "chance", "exposed", "rows", "scored", "unverified", "error"),
]
_COUNTS = ["near_distance", "holds_to", "worst_distance", "window", "drop_from", "drop_to", "examples_needed"]
_COUNTS += ["rise_from", "rise_to"]
_SUMMARY_TYPES = dict.fromkeys([*_COUNTS, *_TOKEN_COUNTS], "Int64") | {"signal": "boolean", "borderline": "boolean"}


def usage(items: pd.DataFrame, curve: ProbeCurve) -> dict[str, Any]:
    """Give what a server counted of one curve's rows, and how far that lies from our own counts.

    A template adds the same tokens to every row, so any other difference is another tokenizer's.
    """
    counts = items.reindex(columns=["sent_tokens", *_TOKEN_COUNTS]).astype(float)
    surplus = counts["prompt_tokens"] - counts["sent_tokens"]
    error = surplus / counts["sent_tokens"]
    has_template = curve.api == "chat"
    splits_otherwise = surplus.max() - surplus.min() > _JOIN_TOKENS if has_template else surplus.abs().max() > 0
    if curve.prompt == "messages":  # its template lies between a source and the query too, so it must be ours
        splits_otherwise = splits_otherwise or "transcript" in curve.plain_rendering
    return counts[_TOKEN_COUNTS].sum(min_count=1).to_dict() | {
        "approximate": bool(curve.stand_in or splits_otherwise),
        "count_error": error.dropna().median(),
        "count_error_low": error.min(),
        "count_error_high": error.max(),
        "unfinished": " ".join(f"{distance}:{count}" for distance, count in unfinished(items).items()),
    }


def unfinished(items: pd.DataFrame) -> pd.Series:
    """Count the unfinished replies at each distance."""
    return items[items["status"] == "unfinished"].groupby("distance").size()


def item_table(items: Iterable[Mapping[str, Any]], labels: list[str]) -> pd.DataFrame:
    """Items as a table that has every usual column, even where no item does. The last label is the axis."""
    table = pd.DataFrame(items)
    usual = [*labels, *(name for name, column in ITEM_COLUMNS.items() if column.always)]
    others, last = [name for name in table if name not in usual], usual.index("answer")
    table = table.reindex(columns=[*usual[:last], *others, *usual[last:]])
    if "exposed" in table:
        table["exposed"] = table["exposed"].eq(True)
    return table.astype({name: column.dtype for name, column in ITEM_COLUMNS.items() if column.dtype and name in table})


def tabulate_probe(manifest: ProbeManifest, items: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The results and the summary. Every curve of the manifest gets its row of the summary, however incomplete."""
    items = items.sort_values(["context_id", "distance"])  # sums must not depend on the order of arrival
    results, summary = [], []
    for curve in manifest.curves:
        labels = curve.labels
        own = items_of_curve(items, curve)
        scored = own[own["status"].isin(SCORED)]
        sourced, controls = scored[~scored["control"]], scored[scored["control"]]
        rows = tabulate(sourced)
        if band := manifest.band:
            rows = [row | {"in_band": band[0] <= row["distance"] <= band[1]} for row in rows]
        out_of_room = unfinished(own)
        ambiguous = sourced.loc[sourced["mistake"] == "ambiguous", "distance"].value_counts()
        for row in rows:
            counts = {"unfinished": out_of_room.get(row["distance"], 0), "ambiguous": ambiguous.get(row["distance"], 0)}
            results.append(labels | row | counts)

        decoys = curve.decoys + curve.look_alikes
        facts = {
            "rows": curve.rows,
            "exposed": " ".join(map(str, curve.exposed)),
            "scored": len(scored),
            "unverified": int((scored["status"] == "unverified").sum()),
            "floor": controls["exact_match"].astype(float).mean(),
            "floor_logprob": controls["logprob"].mean(skipna=False),
            "decoys": decoys,
            "chance": 1 / (curve.choices or decoys + 1) if decoys else math.nan,
        }
        if len(scored) == curve.rows:
            facts |= {"status": "done", "error": ""}
            floor = _floor_of_explanation(items, curve) if curve.condition else totals(controls)
            facts |= _judge(rows, sourced, curve.exposed, floor, facts["chance"])
        else:
            first_error = next(iter(own["error"].dropna()), "") if "error" in own else ""
            facts |= {
                "status": "incomplete",
                "verdict": "",
                "shape": "",
                "matters_more": "",
                "error": manifest.halted.get(curve.line, first_error),
            }
        summary.append(labels | curve.model_dump(include=set(_SETTINGS)) | facts | usage(own, curve))
    columns = [*manifest.label_names, *_SUMMARY, *_SETTINGS, *verdict.COLUMNS, *slots.COLUMNS, *_USAGE]
    of_a_server = ["unfinished", "ambiguous"] if any(curve.endpoint for curve in manifest.curves) else []
    of_records = ["f1"] if "f1" in items else []
    return (
        pd.DataFrame(
            results, columns=[*manifest.label_names, "distance", "in_band", *TOTALS, *of_records, *of_a_server]
        ),
        pd.DataFrame(summary, columns=[*columns, *of_records]).astype(_SUMMARY_TYPES),
    )


def _floor_of_explanation(items: pd.DataFrame, curve: ProbeCurve) -> dict[str, Any]:
    """Total the controls that all conditions are judged against, which are asked under one of them."""
    own = items_of_curve(items, curve.model_copy(update={"condition": FLOOR_CONDITION}))
    controls = own[own["control"] & own["status"].isin(SCORED)]
    return totals(controls) if len(controls) else dict.fromkeys(TOTALS, math.nan)


def items_of_curve(items: pd.DataFrame, curve: ProbeCurve) -> pd.DataFrame:
    """Give one curve's items, with a `context_id` that says which of them are alike.

    They have a `block` or a `group` only if the curve has those.
    """
    own = items[(items[list(curve.labels)] == list(curve.key)).all(axis=1)]
    own = own.drop(columns=[name for name in ("block", "group") if name in own and own[name].isna().all()])
    if "group" in own:
        return own.assign(context_id=own["group"])
    if curve.data or "block" in own:  # an example's rows are alike, though each has a context of its own
        return own.assign(context_id=own["example"])
    return own


def without_exposed(items: pd.DataFrame, exposed: Collection[int]) -> pd.DataFrame:
    """Leave out the items at exposed distances, unless every distance is exposed."""
    fair = items[~items["distance"].isin(exposed)]
    return fair if len(fair) else items


def _judge(
    rows: list[dict[str, Any]], items: pd.DataFrame, exposed: list[int], floor: dict[str, Any], chance: float
) -> dict[str, Any]:
    """A score at an exposed distance is no evidence of recall, since a model can get it from the source's place."""

    def is_signal(scores: dict[str, Any]) -> bool:
        """Above chance, and above the floor by Newcombe's interval for a difference."""
        a, b = ((each["exact_match"], each["ci_low"], each["ci_high"]) for each in (scores, floor))
        return newcombe(a, b)[0] > 0 and not scores["ci_low"] <= chance

    def between(first: int, last: int) -> dict[str, Any]:
        return totals(fair[fair["distance"].between(first, last)])

    fair = without_exposed(items, exposed)
    scores = fair.pivot(index="example", columns="distance", values="exact_match")
    alike = fair.columns.intersection(["block", "group"])
    blocks = fair.groupby("example")[alike[0]].first().to_numpy(int) if len(alike) else None
    judged = verdict.judge(scores.to_numpy(float), list(scores.columns), blocks)
    near = next(row for row in rows if row["distance"] == scores.columns[0])
    worst, overall = min(rows, key=lambda row: row["exact_match"]), totals(fair)
    stretches = [near, overall]  # in which recall may show
    if judged["verdict"] == "drop":
        stretches.append(between(near["distance"], judged["holds_to"]))
    if judged["shape"] == "rises":
        stretches.append(between(judged["rise_from"], judged["rise_to"]))
    signal = any(map(is_signal, stretches))
    found = judged if signal else {"verdict": "no_signal", "shape": "unclear"}
    axes = slots.weigh_axes(fair)
    if (fair["status"] == "unverified").any():  # a server that cuts prompts draws a drop, which no examples can settle
        found = found | {"examples_needed": None}
        if found["verdict"] == "drop":
            found |= {"verdict": "unclear", "shape": "unclear", "holds_to": None}
        if axes["matters_more"] == "distance" or (axes["matters_more"] == "neither" and judged["verdict"] == "drop"):
            axes["matters_more"] = "unclear"
    if axes["matters_more"] == "neither" and found["shape"] in ("falls", "dips", "rises"):
        axes["matters_more"] = "unclear"  # the verdict's test, which knows the order of the distances, finds more
    return (
        found
        | axes
        | {
            "signal": signal,
            "near_distance": near["distance"],
            "near": near["exact_match"],
            "worst": worst["exact_match"],
            "worst_distance": worst["distance"],
            "mean": overall["exact_match"],
            "ci_low": overall["ci_low"],
            "ci_high": overall["ci_high"],
            "f1": overall.get("f1"),
        }
    )
