"""What the report of `distgen tune` says and shows."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..metrics.comparison import overall
from ..results import Results
from .comparison import comparison_content, comparison_figures, describe_changes
from .content import Content
from .plot import SHARE, Line, Panel, Stroke, plot
from .style import Picture

HARMFUL_RISE = 0.02  # of the loss on plain text


def judge_tuning(manifest: Mapping[str, Any], table: pd.DataFrame) -> tuple[str, str]:
    """`helps`, `no better` or `harms`, and a sentence that says why."""
    rows = overall(table)
    better, worse = (list(rows["probe"][rows["verdict"] == word]) for word in ("better", "worse"))
    harms = [f"it is detectably worse on {', '.join(worse)}"] if worse else []
    if _rise(manifest) > HARMFUL_RISE:
        harms.append(f"the loss on plain text rose by more than {HARMFUL_RISE:.0%}")
    if harms:
        return "harms", f"does harm: {', and '.join(harms)}. Try fewer train.steps, or a lower train.learning_rate"
    if not better:
        return "no better", "is no better than the model, as far as these examples can show"
    unchanged = [probe for probe in rows["probe"] if probe not in better]
    others = f", but not detectably on {', '.join(unchanged)}" if unchanged else ""
    return "helps", f"raises the level on {', '.join(better)}{others}. {_describe_gaps(rows)}"


def _describe_gaps(rows: pd.DataFrame) -> str:
    """A higher level alone is no repair of distance."""
    sides = {"far away than nearby": rows["slope_low"] > 0, "nearby than far away": rows["slope_high"] < 0}
    clauses = [f"more {side} on {', '.join(rows['probe'][found])}" for side, found in sides.items() if found.any()]
    if clauses:
        return f"It helps {', and '.join(clauses)}"
    return "It does not detectably change the gap between near and far, so this is no evidence of a repair of distance"


def findings(manifest: Mapping[str, Any], table: pd.DataFrame) -> list[tuple[str, str]]:
    before, after = manifest["plain_loss"]
    rows = overall(table).to_dict("records")
    curves = [finding for row in rows for finding in describe_changes(_title(manifest, row["probe"]), row)]
    loss = f"{before:.3f} before and {after:.3f} after, a change of {_rise(manifest):+.1%}"
    found = [("The adapter", judge_tuning(manifest, table)[1]), *curves, ("Loss on plain text", loss)]
    if "records" in manifest:
        found.append(("Records", _describe_records(manifest["records"])))
    return found


def _describe_records(counts: Mapping[str, Any]) -> str:
    trained = "training drew from {trained:,}".format_map(counts)
    if counts["too_long"]:
        trained += ", without {too_long:,} that do not fit a row".format_map(counts)
    tested = "{tested:,} of the {held_out:,} held out were tested".format_map(counts)
    if counts["left_out"]:
        tested += ", without " + ", and ".join(f"{count:,} that {why}" for why, count in counts["left_out"].items())
    return f"{trained}; {tested}"


def tuning_content(manifest: Mapping[str, Any], table: pd.DataFrame) -> Content:
    compared = comparison_content(table, [])
    rows = [
        {"probe": probe, "tested on": manifest["wordings"][probe], "before": row["A"], "after": row["B"]}
        | {key: row[key] for key in ("difference", "n", "gained", "lost", "change in far minus near")}
        for probe, row in zip(overall(table)["probe"], compared.table, strict=True)
    ]
    train = manifest["runs"][0]["train"]
    notes = [
        f"The adapter took {train['steps']:,} steps of {train['batch_size']} rows ({train['rows']}), each of at most "
        f"{train['context_length']:,} tokens. This is one seed. A is the model, and B the model with the adapter.",
        *compared.notes,
        "The loss on plain text is in nats a token. It shows broad harm, and does not replace your own evaluation.",
        "The folders before and after hold each probe's own report, with its floor, its verdict and its wrong answers.",
    ]
    return Content(findings(manifest, table), rows, notes, compared.grids)


def tuning_figures(manifest: Mapping[str, Any], table: pd.DataFrame, before: Results, after: Results) -> list[Picture]:
    panels = []
    for probe in manifest["wordings"]:
        panel = Panel(_title(manifest, probe))
        for label, probed in {"before": before, "after": after}.items():
            curve = probed.results[probed.results["probe"] == probe].set_index("distance")
            panel.lines.append(Line(label, curve["exact_match"], (curve["ci_low"], curve["ci_high"])))
        panels.append(panel)
    curves = plot(panels, "distance (tokens)", "exact match", limits=SHARE)
    losses = pd.DataFrame(manifest["training"]["curve"]).set_index("step")["loss"]
    learning = plot([Panel("", [Line("adapter", losses, stroke=Stroke(style={"linewidth": 1.2}))])], "step", "loss")
    return [
        Picture("distance", curves, "Exact match against distance, before and after, with its 95% interval."),
        *comparison_figures(table),
        Picture("loss", learning, "Loss per answer token on the training rows, before the adapter learned from them."),
    ]


def _title(manifest: Mapping[str, Any], probe: str) -> str:
    return f"{probe} ({manifest['wordings'][probe]})"


def _rise(manifest: Mapping[str, Any]) -> float:
    before, after = manifest["plain_loss"]
    return after / before - 1
