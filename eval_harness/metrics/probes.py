"""From a probe's items to its tables."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from . import usage, verdict
from .scores import TOTALS, tabulate, totals

SCORED = ("ok", "unverified")  # an item with any other status is not counted, and is tried again
LABELS = ["model", "probe", "context_length"]
ITEM_COLUMNS = ["example", "context_id", "control", "status", "exact_match", "logprob", "token_accuracy"]
ANSWER_COLUMNS = ["answer", "prediction", "mistake", "decoy", "decoy_distance"]
_SETTINGS = ["prompt", "anchor", "filler", "shots", "decoys", "window"]
_SUMMARY = [
    *("status", "signal", "near_distance", "near", "holds_to", "worst", "worst_distance", "mean", "ci_low", "ci_high"),
    *("floor", "floor_logprob", "chance", "exposed", "rows", "scored", "unverified", "error"),
]
_COUNTS = ["near_distance", "holds_to", "worst_distance", "window", "drop_from", "drop_to", "examples_needed"]
_SUMMARY_TYPES = dict.fromkeys([*_COUNTS, *usage.TOKENS], "Int64") | {"signal": "boolean"}


def item_table(items: Iterable[Mapping[str, Any]], labels: list[str]) -> pd.DataFrame:
    """Items as a table that has every usual column, even where no item does. The last label is the axis."""
    table = pd.DataFrame(items)
    usual = [*labels, *ITEM_COLUMNS]
    others = [column for column in table if column not in (*usual, *ANSWER_COLUMNS)]
    table = table.reindex(columns=[*usual, *others, *ANSWER_COLUMNS])
    types = {labels[-1]: "Int64", "control": bool, "exact_match": "boolean", "logprob": float, "token_accuracy": float}
    return table.astype(types | dict.fromkeys(ANSWER_COLUMNS, object) | {"decoy_distance": "Int64"})


def tabulate_probe(manifest: Mapping[str, Any], items: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The results and the summary. Every curve of the manifest gets its row of the summary, however incomplete."""
    items = items.sort_values(["context_id", "distance"])  # sums must not depend on the order of arrival
    results, summary = [], []
    for curve in manifest["curves"]:
        labels = {key: curve[key] for key in LABELS}
        own = items_of_curve(items, curve)
        scored = own[own["status"].isin(SCORED)]
        sourced, controls = scored[~scored["control"]], scored[scored["control"]]
        rows = tabulate(sourced)
        if band := manifest.get("band"):
            rows = [row | {"in_band": band[0] <= row["distance"] <= band[1]} for row in rows]
        unfinished = usage.unfinished(own)
        results += [labels | row | {"unfinished": unfinished.get(row["distance"], 0)} for row in rows]

        decoys = curve["decoys"] + curve.get("look_alikes", 0)
        facts = {
            "rows": curve["rows"],
            "exposed": " ".join(map(str, curve["exposed"])),
            "scored": len(scored),
            "unverified": int((scored["status"] == "unverified").sum()),
            "floor": controls["exact_match"].astype(float).mean(),
            "floor_logprob": controls["logprob"].mean(skipna=False),
            "decoys": decoys,
            "chance": 1 / curve.get("choices", decoys + 1) if decoys else math.nan,
        }
        if len(scored) == curve["rows"]:
            facts |= {"status": "done", "error": ""}
            facts |= _judge(rows, sourced, curve["exposed"], totals(controls), facts["chance"])
        else:
            first_error = next(iter(own["error"].dropna()), "") if "error" in own else ""
            facts |= {
                "status": "incomplete",
                "verdict": "",
                "error": manifest.get("halted", {}).get(curve["model"], first_error),
            }
        summary.append(labels | {key: curve[key] for key in _SETTINGS} | facts | usage.usage(own, curve))
    generated = any("endpoint" in curve for curve in manifest["curves"])
    return (
        pd.DataFrame(results, columns=[*LABELS, "distance", "in_band", *TOTALS, *["unfinished"] * generated]),
        pd.DataFrame(summary, columns=[*LABELS, *_SUMMARY, *_SETTINGS, *verdict.COLUMNS, *usage.COLUMNS]).astype(
            _SUMMARY_TYPES
        ),
    )


def items_of_curve(items: pd.DataFrame, curve: Mapping[str, Any]) -> pd.DataFrame:
    own = items[(items[LABELS] == [curve[key] for key in LABELS]).all(axis=1)]
    if "data" in curve:  # a record's rows are alike, though each may have a context of its own
        return own.assign(context_id=own["example"])
    return own


def _judge(
    rows: list[dict[str, Any]], items: pd.DataFrame, exposed: list[int], floor: dict[str, Any], chance: float
) -> dict[str, Any]:
    """A score at an exposed distance is no evidence of recall, since a model can get it without reading the key."""

    def is_signal(scores: dict[str, Any]) -> bool:
        """Above chance, and above the floor by Newcombe's interval for a difference."""
        doubt = math.hypot(scores["exact_match"] - scores["ci_low"], floor["ci_high"] - floor["exact_match"])
        return scores["exact_match"] - floor["exact_match"] > doubt and not scores["ci_low"] <= chance

    fair = [row for row in rows if row["distance"] not in exposed] or rows
    near, worst = fair[0], min(rows, key=lambda row: row["exact_match"])
    overall = totals(items[items["distance"].isin([row["distance"] for row in fair])])
    onward = items[items["distance"] >= near["distance"]].pivot(
        index="example", columns="distance", values="exact_match"
    )
    judged = verdict.judge(onward.to_numpy(float), list(onward.columns))
    before_any_drop = totals(items[items["distance"].between(near["distance"], judged["holds_to"])])
    signal = is_signal(near) or is_signal(overall) or (judged["verdict"] == "drop" and is_signal(before_any_drop))
    return (judged if signal else {"verdict": "no_signal"}) | {
        "signal": signal,
        "near_distance": near["distance"],
        "near": near["exact_match"],
        "worst": worst["exact_match"],
        "worst_distance": worst["distance"],
        "mean": overall["exact_match"],
        "ci_low": overall["ci_low"],
        "ci_high": overall["ci_high"],
    }
