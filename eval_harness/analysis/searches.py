"""From the items of `locate` to its tables."""

from typing import Any

import pandas as pd

from ..storage.manifests import ProbeCurve, ProbeManifest
from .edge import AFTER, CONFIRMING, FAR_END, NEAR_END, SEARCH, Attempts, Question, answers_of, is_settled, judge
from .probes import SCORED, items_of_curve
from .scores import TOTALS, totals

POINTS = ["edge", "edge_low", "edge_high", *(f"{phase}_at" for phase in CONFIRMING)]
_COUNTS = ["scored", "unscored", "over_limit", "unverified", "prompt_tokens", "completion_tokens"]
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
        attempts = _attempts(own, axis)
        if _is_complete(attempts, curve):
            found = {"status": "done", "error": ""} | _verdict(attempts, scored, curve)
        else:
            why = manifest.halted.get(curve.line, next(iter(own.drop(scored.index)["error"].dropna()), ""))
            found = {"status": "incomplete", "verdict": "unclear", "shape": "", "cause": "", "error": why}
        summary.append(curve.labels | found | _counts(scored) | {"unscored": len(own) - len(scored)})
    return (
        pd.DataFrame(results, columns=[*manifest.label_names, axis, "phase", *TOTALS, "over_limit"]),
        pd.DataFrame(summary, columns=[*manifest.label_names, *_SUMMARY]).astype(dict.fromkeys(POINTS, "Int64")),
    )


def items_at_the_ends(items: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that every search of a range has, so that two searches can be paired."""
    return items[items["phase"].isin((NEAR_END, FAR_END)) & items["status"].isin(SCORED)] if "phase" in items else items


def _attempts(items: pd.DataFrame, axis: str) -> Attempts:
    rows = items[["phase", axis, "turn", "exact_match"]].itertuples(index=False)
    return {
        Question(phase, int(at), int(turn)): None if pd.isna(right) else bool(right) for phase, at, turn, right in rows
    }


def _is_complete(attempts: Attempts, curve: ProbeCurve) -> bool:
    """The examples that confirm are asked last: at both ends, and around the edge if one was searched for."""
    points = len(CONFIRMING) if any(question.phase == SEARCH for question in attempts) else 2
    confirming = [question for question in attempts if question.phase in CONFIRMING]
    return len(confirming) == points * curve.examples and is_settled(confirming, attempts)


def _verdict(attempts: Attempts, scored: pd.DataFrame, curve: ProbeCurve) -> dict[str, Any]:
    assert curve.searched
    found = judge(curve.searched[0], curve.searched[1], answers_of(attempts))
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
