"""A probe's verdict in words. Each gives the level too, since a flat curve may be flat and bad."""

from typing import Any

import pandas as pd

from ..metrics.verdict import FALSE_ALARMS, FALSE_RISES, MARGIN

Row = dict[Any, Any]  # of the summary
NOTE = (
    "The verdict is a permutation test of every stretch of distances against all nearer ones, leaving out those that "
    f"are exposed. It calls at most {FALSE_ALARMS:.1%} of flat curves a drop, and {FALSE_RISES:.1%} a rise. No drop "
    f"means that a fall of {MARGIN} over the far half would have been found. The stretch of a drop or a rise is picked "
    "for standing out, so its size leans high."
)


def describe_verdict(row: Row, tested: list[int]) -> str:
    if row["status"] != "done":
        why = f" ({row['error']})" if row["error"] else ""
        if unfinished := row.get("unfinished"):
            counts = (each.replace(":", " has ") for each in str(unfinished).split())
            why += f"; of the unfinished rows, distance {', '.join(counts)}"
        return f"incomplete, with {row['scored']} of {row['rows']} rows scored{why}. The same command continues it"
    level = f"{row['mean']:.2f} ({row['ci_low']:.2f} to {row['ci_high']:.2f})"
    exposed = list(map(int, row["exposed"].split()))
    fair = [distance for distance in tested if distance not in exposed]
    words = _SENTENCES[row["verdict"]](row, level, max(fair or tested))
    if row["shape"] == "rises":
        where = _stretch(row["rise_from"], row["rise_to"])
        words = f"it rises, from {row['before_rise']:.2f} to {row['in_rise']:.2f} at {where}; {words}"
    if exposed:
        shown = ", ".join(map(str, exposed)) if len(exposed) <= 4 else f"{exposed[0]} and {len(exposed) - 1} others"
        subject = f"distance {shown} is" if len(exposed) == 1 else f"distances {shown} are"
        words += f"; {subject} exposed, with no room for the source's usual neighbours"
        words += ", and so left out of the verdict" if fair else ". Give other --distances, or fewer --decoys"
    if row["unverified"]:
        words += f"; {row['unverified']} rows are unverified: the server counted no tokens, or may have dropped some"
    return words


def _stretch(first: int, last: int) -> str:
    return f"distance {first:.0f}" if first == last else f"distances {first:.0f} to {last:.0f}"


def _no_drop(row: Row, level: str, farthest: int | None) -> str:
    fall = f"{row['missed_far_half']:.2f} at the far distances, or by {row['missed_at_one']:.2f} at a single one"
    found = f"If recall fell by more than {fall}, this test would have found it"
    return f"no drop up to distance {farthest}, at a level of {level}. {found}"


def _drop(row: Row, level: str, farthest: int | None) -> str:
    first, last = row["drop_from"], row["drop_to"]
    where = _stretch(first, last)
    size = f"by {row['before_drop'] - row['in_drop']:.2f}, interval {row['drop_low']:.2f} to {row['drop_high']:.2f}"
    words = f"a drop after distance {row['holds_to']:.0f}, from {row['before_drop']:.2f} to {row['in_drop']:.2f}"
    if not pd.isna(row["after_drop"]):
        further = f"; it recovers to {row['after_drop']:.2f} further back"
    else:
        further = "" if last == farthest else "; whether it recovers further back is not clear"
    return f"{words} at {where} ({size}){further}"


def _unclear(row: Row, level: str, farthest: int | None) -> str:
    if not pd.isna(row["drop_from"]):
        fall = f"from {row['before_drop']:.2f} to {row['in_drop']:.2f} at {_stretch(row['drop_from'], row['drop_to'])}"
        remedy = "Have the server report its usage, or probe the model locally"
        return f"unclear: the score falls {fall}, as it would if the server cut the prompts. {remedy}"
    if pd.isna(row["examples_needed"]):
        return f"unclear, at a level of {level}: one distance cannot show a drop. Give more --distances"
    remedy = f"About {row['examples_needed']:.0f} examples would settle it: raise --examples, with the same --out"
    return f"unclear whether it drops, at a level of {level}. {remedy}"


def _no_signal(row: Row, level: str, farthest: int | None) -> str:
    chance = "" if pd.isna(row["chance"]) else f", chance {row['chance']:.2f}"
    by_luck = max(row["floor"], 0 if pd.isna(row["chance"]) else row["chance"])
    if row["mean"] > by_luck + 0.1:
        luck = "without the source" if by_luck == row["floor"] else "by picking any of the look-alikes"
        problem = f"so few examples cannot tell that from the {by_luck:.2f} that it gets {luck}"
        return f"no signal yet. It scores {level} up to distance {farthest}, but {problem}. Try more --examples"
    if row["floor"] > 0.5:
        remedy = "The model answers without the source, so try other questions"
    else:
        easier = ["nearer --distances", "more --examples" if row["prompt"] == "code" else "more --shots"]
        if row["decoys"]:
            easier.append("--isolated")
        easier += {"raw": ["--chat for a chat model"], "chat": ["no --chat"]}.get(row["prompt"], [])
        remedy = f"Try {', '.join(easier[:-1])}, or {easier[-1]}"
    return f"no signal above the floor (mean {row['mean']:.2f}, floor {row['floor']:.2f}{chance}). {remedy}"


def _untested(row: Row, level: str, farthest: int | None) -> str:
    return f"a level of {level}; there is no verdict, since this folder lacks its items"


_SENTENCES = {"no_drop": _no_drop, "drop": _drop, "unclear": _unclear, "no_signal": _no_signal, "": _untested}
