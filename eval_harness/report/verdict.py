"""A probe's verdict in words. Each gives the level too, since a flat curve may be flat and bad."""

from typing import Any

import pandas as pd

from ..analysis.verdict import FALSE_ALARMS, FALSE_RISES, MARGIN
from ..storage.manifests import ProbeCurve

Row = dict[Any, Any]  # of the summary
NOTE = (
    "The verdict is a permutation test of every stretch of distances against all nearer ones, leaving out those that "
    f"are exposed. It calls at most {FALSE_ALARMS:.1%} of flat curves a drop, and {FALSE_RISES:.1%} a rise. No drop "
    f"means that a fall of {MARGIN} over the far half is ruled out. The stretch of a drop or a rise is picked for "
    "standing out, so its size leans high. A drop is borderline if the test finds it, but its interval includes 0."
)
_COUNT_TOKENS = "Have the server report its usage, or probe the model locally"


def describe_verdict(row: Row, tested: list[int], curve: ProbeCurve) -> str:
    """`tested` are the curve's distances. Its settings decide which advice can work."""
    if row["status"] != "done":
        return describe_incomplete(row)
    level = f"{row['mean']:.2f} ({row['ci_low']:.2f} to {row['ci_high']:.2f})"
    exposed = list(map(int, row["exposed"].split()))
    fair = [distance for distance in tested if distance not in exposed]
    words = _SENTENCES[row["verdict"]](row, level, max(fair or tested), curve)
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


def describe_incomplete(row: Row) -> str:
    why = f" ({row['error']})" if row["error"] else ""
    if unfinished := row.get("unfinished"):
        counts = (each.replace(":", " has ") for each in str(unfinished).split())
        why += f"; of the unfinished rows, distance {', '.join(counts)}"
    return f"incomplete, with {row['scored']} of {row['rows']} rows scored{why}. The same command continues it"


def _stretch(first: int, last: int) -> str:
    return f"distance {first:.0f}" if first == last else f"distances {first:.0f} to {last:.0f}"


def _no_drop(row: Row, level: str, farthest: int | None, curve: ProbeCurve) -> str:
    far_half, at_one = (
        f"a fall of more than {bound:.2f}" if bound > 0 else "any fall"
        for bound in (row["missed_far_half"], row["missed_at_one"])
    )
    found = f"This rules out {far_half} over the far distances, and {at_one} at a single one"
    return f"no drop up to distance {farthest}, at a level of {level}. {found}"


def _drop(row: Row, level: str, farthest: int | None, curve: ProbeCurve) -> str:
    first, last = row["drop_from"], row["drop_to"]
    where = _stretch(first, last)
    size = f"by {row['before_drop'] - row['in_drop']:.2f}, interval {row['drop_low']:.2f} to {row['drop_high']:.2f}"
    drop = "a borderline drop" if row["borderline"] else "a drop"
    words = f"{drop} after distance {row['holds_to']:.0f}, from {row['before_drop']:.2f} to {row['in_drop']:.2f}"
    if not pd.isna(row["after_drop"]):
        further = f"; it recovers to {row['after_drop']:.2f} further back"
    else:
        further = "" if last == farthest else "; whether it recovers further back is not clear"
    return f"{words} at {where} ({size}){further}"


def _unclear(row: Row, level: str, farthest: int | None, curve: ProbeCurve) -> str:
    if not pd.isna(row["drop_from"]):
        fall = f"from {row['before_drop']:.2f} to {row['in_drop']:.2f} at {_stretch(row['drop_from'], row['drop_to'])}"
        return f"unclear: the score falls {fall}, as it would if the server cut the prompts. {_COUNT_TOKENS}"
    if pd.isna(row["p_value"]):
        return f"unclear, at a level of {level}: one distance cannot show a drop. Give more --distances"
    words = f"unclear whether it drops, at a level of {level}"
    if pd.isna(row["examples_needed"]):
        missing = "Without the server's token counts, no number of examples can tell a drop from cut prompts"
        return f"{words}. {missing}. {_COUNT_TOKENS}"
    needed = int(row["examples_needed"])
    return f"{words}. About {needed} examples would settle it: {_how_to_get(needed, curve)}"


def _how_to_get(examples: int, curve: ProbeCurve) -> str:
    usable = curve.records - sum(curve.left_out.values())
    if curve.data and examples > usable:
        return f"bring more records, since {curve.data} has at most {usable:,} that can be tested"
    return "raise --examples, with the same --out"


def _no_signal(row: Row, level: str, farthest: int | None, curve: ProbeCurve) -> str:
    by_luck = max(row["floor"], 0 if pd.isna(row["chance"]) else row["chance"])
    how = "without the source" if by_luck == row["floor"] else "by picking any of the look-alikes"
    luck = f"the {by_luck:.2f} that it gets {how}"
    more = f"To tell, {_how_to_get(curve.examples + 1, curve)}"
    if row["mean"] > by_luck + 0.1:
        problem = f"so few examples cannot tell that from {luck}"
        return f"no signal yet. It scores {level} up to distance {farthest}, but {problem}. {more}"
    if row["near"] > by_luck + 0.1:
        near, worst = (f"{row[end]:.2f} at distance {row[f'{end}_distance']:.0f}" for end in ("near", "worst"))
        problem = f"so few examples cannot tell even the first from {luck}"
        return f"no signal yet. It scores {near} and {worst}, but {problem}. {more}"
    if row["floor"] > 0.5:
        remedy = "The model answers without the source, so try other questions"
    else:
        *others, last = _easier_rows(row, curve)
        remedy = f"Try {', '.join(others)}, or {last}" if others else f"Try {last}"
    return f"no signal: its mean of {row['mean']:.2f} is not detectably above {luck}. {remedy}"


def _easier_rows(row: Row, curve: ProbeCurve) -> list[str]:
    """List only the changes that are still open to this probe."""
    is_open = {
        "nearer --distances": row["near_distance"] > 0 and not curve.is_conversation,
        "more --examples": curve.prompt == "code",
        "more --shots": curve.prompt != "code",
        "--isolated": row["decoys"] > 0 and not curve.isolated,
        "--chat for a chat model": curve.prompt == "raw",
        "no --chat": curve.prompt == "chat" and curve.api != "chat",
    }
    return [change for change in is_open if is_open[change]]


def _untested(row: Row, level: str, farthest: int | None, curve: ProbeCurve) -> str:
    return f"a level of {level}; there is no verdict, since this folder lacks its items"


_SENTENCES = {"no_drop": _no_drop, "drop": _drop, "unclear": _unclear, "no_signal": _no_signal, "": _untested}
