"""From the items of `locate` to its tables."""

from typing import Any

import pandas as pd

from ..storage.manifests import ProbeCurve, ProbeManifest
from .edge import AFTER, CONFIRMING, FAR_END, NEAR_END, SEARCH, Question, judge
from .probes import SCORED, items_of_curve
from .scores import TOTALS, totals

POINTS = ["edge", "edge_low", "edge_high", *(f"{phase}_at" for phase in CONFIRMING)]
_COUNTS = ["scored", "over_limit", "unverified", "prompt_tokens", "completion_tokens"]
_SUMMARY = ["status", "verdict", "shape", "cause", *POINTS, *CONFIRMING, "largest_fall", *_COUNTS, "error"]


def tabulate_searches(manifest: ProbeManifest, items: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the results, which are of the examples that confirm, and a row of the summary for each search."""
    axis, results, summary = manifest.axis, [], []
    items = items.reindex(columns=list(dict.fromkeys([*items, axis, "phase", "turn", "error"])))
    for curve in manifest.curves:
        own = items_of_curve(items, curve).sort_values([axis, "turn"])
        scored = own[own["status"].isin(SCORED)]
        for phase in CONFIRMING:
            if len(there := scored[scored["phase"] == phase]):
                counts = totals(there) | {"over_limit": int((there["status"] == "over_limit").sum())}
                results.append(curve.labels | {axis: int(there[axis].iloc[0]), "phase": phase} | counts)
        if _is_complete(scored, curve):
            found = {"status": "done", "error": ""} | _verdict(scored, curve, axis)
        else:
            why = manifest.halted.get(curve.line, next(iter(own.drop(scored.index)["error"].dropna()), ""))
            found = {"status": "incomplete", "verdict": "unclear", "shape": "", "cause": "", "error": why}
        summary.append(curve.labels | found | _counts(scored))
    return (
        pd.DataFrame(results, columns=[*manifest.label_names, axis, "phase", *TOTALS, "over_limit"]),
        pd.DataFrame(summary, columns=[*manifest.label_names, *_SUMMARY]).astype(dict.fromkeys(POINTS, "Int64")),
    )


def items_at_the_ends(items: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that every search of a range has, so that two searches can be paired."""
    return items[items["phase"].isin((NEAR_END, FAR_END))] if "phase" in items else items


def _is_complete(scored: pd.DataFrame, curve: ProbeCurve) -> bool:
    """The examples that confirm are asked last: at both ends, and around the edge if one was searched for."""
    phases = scored["phase"].value_counts()
    needed = CONFIRMING if SEARCH in phases else (NEAR_END, FAR_END)
    return all(phases.get(phase) == curve.examples for phase in needed)


def _verdict(scored: pd.DataFrame, curve: ProbeCurve, axis: str) -> dict[str, Any]:
    assert curve.searched
    rows = scored[["phase", axis, "turn", "exact_match"]].itertuples(index=False)
    answers = {Question(phase, int(point), int(turn)): bool(right) for phase, point, turn, right in rows}
    found = judge(curve.searched[0], curve.searched[1], answers)
    past_the_edge = scored[scored["phase"] == AFTER]["status"]
    is_limit = (past_the_edge == "over_limit").sum() * 2 > len(past_the_edge)
    return found | {"cause": ("limit" if is_limit else "recall") if found["verdict"] == "edge" else ""}


def _counts(scored: pd.DataFrame) -> dict[str, int]:
    usage = scored.reindex(columns=["sent_tokens", "prompt_tokens", "completion_tokens"]).astype(float)
    return {
        "scored": len(scored),
        **{status: int((scored["status"] == status).sum()) for status in ("over_limit", "unverified")},
        "prompt_tokens": int(usage[["sent_tokens", "prompt_tokens"]].max(axis=1).sum()),
        "completion_tokens": int(usage["completion_tokens"].sum()),
    }
