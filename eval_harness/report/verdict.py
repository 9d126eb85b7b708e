"""A probe's verdict in words. Each gives the level too, since a flat curve may be flat and bad."""

from typing import Any

import pandas as pd

from ..metrics.verdict import FALSE_ALARMS, MARGIN

Row = dict[Any, Any]  # of the summary
NOTE = (
    "The verdict is a permutation test of every stretch of distances against all nearer ones, from the near distance "
    f"on: the smallest with a decoy after its source. It calls at most {FALSE_ALARMS:.1%} of flat curves a drop. No "
    f"drop means that one of {MARGIN} over the far half is ruled out too. A drop's stretch is picked for being low, so "
    "its size leans high."
)


def describe_verdict(row: Row, farthest: int | None) -> str:
    if row["status"] != "done":
        why = f" ({row['error']})" if row["error"] else ""
        if unfinished := row.get("unfinished"):
            counts = (each.replace(":", " has ") for each in str(unfinished).split())
            why += f"; of the unfinished rows, distance {', '.join(counts)}"
        return f"incomplete, with {row['scored']} of {row['rows']} rows scored{why}. The same command continues it"
    level = f"{row['mean']:.2f} ({row['ci_low']:.2f} to {row['ci_high']:.2f})"
    words = _SENTENCES[row["verdict"]](row, level, farthest)
    if exposed := row["exposed"].split():
        shown = ", ".join(exposed) if len(exposed) <= 4 else f"{exposed[0]} and {len(exposed) - 1} others"
        words += f"; at distance {shown} the source is always the first or last one, and can be found without its key"
    if row["unverified"]:
        words += f"; the server counted no tokens for {row['unverified']} rows, so their length is unverified"
    return words


def _no_drop(row: Row, level: str, farthest: int | None) -> str:
    missed = f"{row['missed_far_half']:.2f} over the far half, or {row['missed_at_one']:.2f} at one distance"
    return f"no drop up to distance {farthest}, at a level of {level}; one of up to {missed}, could have been missed"


def _drop(row: Row, level: str, farthest: int | None) -> str:
    first, last = row["drop_from"], row["drop_to"]
    where = f"distance {first:.0f}" if first == last else f"distances {first:.0f} to {last:.0f}"
    size = f"by {row['before_drop'] - row['in_drop']:.2f}, interval {row['drop_low']:.2f} to {row['drop_high']:.2f}"
    words = f"a drop after distance {row['holds_to']:.0f}, from {row['before_drop']:.2f} to {row['in_drop']:.2f}"
    if not pd.isna(row["after_drop"]):
        further = f"; it recovers to {row['after_drop']:.2f} further back"
    else:
        further = "" if last == farthest else "; whether it recovers further back is not clear"
    return f"{words} at {where} ({size}){further}"


def _unclear(row: Row, level: str, farthest: int | None) -> str:
    if pd.isna(row["examples_needed"]):
        return f"unclear, at a level of {level}: one distance cannot show a drop. Give more --distances"
    remedy = f"About {row['examples_needed']:.0f} examples would settle it: raise --examples, with the same --out"
    return f"unclear whether it drops, at a level of {level}. {remedy}"


def _no_signal(row: Row, level: str, farthest: int | None) -> str:
    chance = "" if pd.isna(row["chance"]) else f", chance {row['chance']:.2f}"
    if row["mean"] > max(row["floor"], 0 if pd.isna(row["chance"]) else row["chance"]) + 0.1:
        remedy = "Try more --examples"
    elif row["floor"] > 0.5:
        remedy = "The model answers without the source, so try other questions"
    else:
        easier = ["nearer --distances", "more --shots", *["--isolated"] * bool(row["decoys"])]
        easier += {"raw": ["--chat for a chat model"], "chat": ["no --chat"]}.get(row["prompt"], [])
        remedy = f"Try {', '.join(easier[:-1])}, or {easier[-1]}"
    return f"no signal above the floor (mean {row['mean']:.2f}, floor {row['floor']:.2f}{chance}). {remedy}"


def _untested(row: Row, level: str, farthest: int | None) -> str:
    return f"a level of {level}; there is no verdict, since this folder lacks its items"


_SENTENCES = {"no_drop": _no_drop, "drop": _drop, "unclear": _unclear, "no_signal": _no_signal, "": _untested}
