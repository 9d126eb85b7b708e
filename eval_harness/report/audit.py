"""What the report of an audit says and shows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from ..metrics.histogram import BAND_PERCENT, GAP_PARTS, MIN_RECORDS
from ..storage.folder import OutputFolder
from .content import Content, Grid
from .excerpts import Part
from .page import write_page
from .style import BAND, COLOURS, Picture, finish, house_style, panels, shade

BINS, LISTED = 64, 20
_NEVER: dict[str, Any] = {"facecolor": "none", "edgecolor": "#BBBBBB", "hatch": "///", "linewidth": 0}
_REASONS = {
    "absent": "have an answer that is not in their context",
    "no_answer": "have no answer",
    "incomplete": "lack a context or a question",
    "yes_no": "are answered by a yes, a no or a letter",
}


def audit_content(manifest: Mapping[str, Any], problems: pd.DataFrame) -> Content:
    (first, *others), (low, high), length = manifest["files"], manifest["band"], manifest["context_length"]
    holds = f"{1 - first['outside_band']:.1%} of the {_measured(first):,} measured records of {first['name']}"
    verdicts = [_left_out(file) for file in manifest["files"] if _measured(file) < file["records"]]
    if _measured(first) < MIN_RECORDS:
        few = f"{_measured(first)} measured records are too few for a band, or to say what is never seen"
        verdicts.append(("too few", f"{few}. They lie at distances {first['smallest']} to {first['largest']}"))
    else:
        verdicts.append(("band", f"distances {low} to {high} hold {holds}"))
        gaps = ", ".join(f"{start} to {end}" for start, end in manifest["never_seen"])
        among = " by a measured record" * (_measured(first) < first["records"])
        verdicts.append((f"never seen{among} in a context of {length}", gaps or "no range"))
    for file in others:
        outside = f"{file['outside_band']:.1%} of its {_measured(file):,} measured records lie outside the band"
        outside += f" of those few, {low} to {high}" * (_measured(first) < MIN_RECORDS)
        verdicts.append((file["name"], outside))
    if not manifest["command"]:
        verdicts.append(("no probe", manifest["no_command"]))
    elif any(end > manifest["probe_reaches"] for _, end in manifest["never_seen"]):
        reach = f"reaches {manifest['probe_reaches']}, since its question and worked examples take room too"
        verdicts.append(("a probe", reach))
    table = [
        {"file": file["name"], "records": f"{file['records']:,}"}
        | {status: f"{count:,}" for status, count in file["statuses"].items()}
        | {key: f"{file[key]:,.0f}" for key in ("smallest", "median", "largest")}
        for file in manifest["files"]
    ]
    notes = [
        f"The distance is the number of the context's tokens after the source, as {manifest['tokenizer']} counts. "
        "The source is the record's evidence, or else its answer. The question never counts.",
        f"The band is the narrowest span that holds {BAND_PERCENT}% of the measured records. A range without records "
        f"is listed if it is at least 1/{GAP_PARTS} of the context length.",
        *(f"{status}: {meaning}." for status, meaning in manifest["statuses"].items()),
    ]
    rows = [{str(key): str(cell) for key, cell in row.items()} for row in problems[:LISTED].to_dict("records")]
    grids = [Grid("Records to look at", rows, "The first ones; problems.csv has more.", long=True)] if rows else []
    samples = [_sample(file) for file in manifest["files"]]
    return Content(verdicts, table, notes, grids, manifest["command"], samples=samples)


def _left_out(file: Mapping[str, Any]) -> tuple[str, str]:
    only = "only " * (2 * _measured(file) < file["records"])
    reasons = ", ".join(
        f"{count:,} {_REASONS[status]}" for status, count in file["statuses"].items() if count and status in _REASONS
    )
    return file["name"], f"{only}{_measured(file):,} of its {file['records']:,} records could be measured: {reasons}"


def _sample(file: Mapping[str, Any]) -> tuple[str, list[Part]]:
    example, first = file["example"], file["question_first"]
    order = f" In {first:,} records the question comes first, so the distance runs to the prompt's end." * bool(first)
    heading = f"{file['name']} was read as {file['reading']}.{order}"
    heading += f" At {example['place']}, the answer is {example['answer']!r}:"
    return heading, [Part(*part) for part in example["parts"]]


def _measured(file: Mapping[str, Any]) -> int:
    return file["statuses"]["ok"] + file["statuses"]["repeated"]


def draw_audit(
    manifest: Mapping[str, Any], counts: Sequence[Counter[int]], problems: pd.DataFrame, out: OutputFolder
) -> None:
    end = max(manifest["context_length"], manifest["band"][1] + 1, *(int(_quantile(each, 0.99)) + 1 for each in counts))
    width = -(-end // BINS)
    edges = np.arange(0, end + width, width)
    with house_style():
        figure, (axes,) = panels([""], "distance (tokens)", "share of the records")
        legend: dict[str, Any] = {}
        for number, (file, each) in enumerate(zip(manifest["files"], counts, strict=True)):
            shares = np.histogram(list(each), edges - 0.5, weights=list(each.values()))[0] / each.total()
            beyond = f" ({1 - shares.sum():.1%} farther)" if max(each) >= edges[-1] else ""
            style: dict[str, Any] = {"linewidth": 1.6} if number else {"fill": True, "alpha": 0.75}
            label = "against " * number + file["name"] + beyond
            legend[label] = axes.stairs(shares, edges - 0.5, color=COLOURS[number], **style)
        axes.set_xlim(-0.5, edges[-1])
        if counts[0].total() >= MIN_RECORDS:
            shade(axes, [manifest["band"]])
            for low, high in manifest["never_seen"]:
                axes.axvspan(low - 0.5, high + 0.5, zorder=0, **_NEVER)
            legend |= {f"band ({BAND_PERCENT}%)": Patch(color=BAND), "never seen": Patch(**_NEVER)}
        picture = Picture("histogram", finish(figure, legend), f"The records' distances, in bins of {width} tokens.")
    write_page(out, f"Distances in {manifest['name']}", audit_content(manifest, problems), [picture], [])


def _quantile(counts: Counter[int], share: float) -> float:
    return np.quantile(list(counts), share, weights=list(counts.values()), method="inverted_cdf")
