"""What the report of `locate` says and shows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..analysis.edge import AFTER, BEFORE, CONFIRMING, FAR_END, NEAR_END, SEARCH, SURVEY
from ..analysis.probes import SCORED, items_of_curve
from ..results import OfProbe
from ..storage.manifests import ProbeCurve, ProbeManifest
from .content import Content, describe_price, number, without_constant
from .conversations import conversation_caveats
from .plot import SHARE
from .servers import server_caveats, server_warnings
from .slots import describe_what_moves
from .style import BAND, COLOURS, GREY, Picture, finish, house_style, panels
from .variants import describe_changes

Row = Mapping[Any, Any]
_MORE = "More --examples, with another --out, may settle it"
_UNVERIFIED = (
    "Some prompts could not be verified, so an edge may be where the server cuts them, and not the model's own."
)
_NOTES = [
    "A survey asks rows all over the range, and a search then asks each next few where the edge most likely is. Each "
    "of those rows has an example of its own.",
    "Fresh examples are then asked on both sides of that place and at both ends. There is an edge if their score falls "
    "detectably between the two sides, by the sign test at 2.5%, and by at least half as much as between the ends.",
    "The edge is the first point at which recall has fallen. Its interval holds 99% of the posterior of its place, "
    "given all answers and one sharp fall.",
]


def location_content(found: OfProbe) -> Content:
    manifest, axis = found.meta, found.meta.axis
    verdicts, table, notes = server_warnings(pd.DataFrame(), [manifest]), [], list(_NOTES)
    for curve, row in zip(manifest.curves, found.summary.to_dict("records"), strict=True):
        title = _title(manifest, curve)
        verdicts.append((title, _describe(row, axis, items_of_curve(found.items, curve))))
        edge = f"{row['edge']:,} ({row['edge_low']:,}-{row['edge_high']:,})" if row["verdict"] == "edge" else ""
        cells = {"search": title, "verdict": row["verdict"].replace("_", " "), "edge": edge}
        table.append(cells | {phase.replace("_", " "): number(row[phase]) for phase in CONFIRMING})
        notes += [f"Scored by {manifest.scoring[curve.name]}."] if curve.name in manifest.scoring else []
    verdicts.append(("Cost", _describe_cost(found.summary, manifest)))

    caveats = [*describe_changes(manifest, of_base=True), *server_caveats(pd.DataFrame(), [manifest])]
    caveats += conversation_caveats([found])
    caveats += dict.fromkeys(describe_what_moves(curve) or "" for curve in manifest.curves if curve.in_system_prompt)
    caveats += [_UNVERIFIED] if found.summary["unverified"].any() else []
    if unscored := found.summary.query("status == 'done'")["unscored"].sum():
        caveats.append(
            f"Rows that could not be scored are left out, {unscored} in all. `distgen show` gives the reasons."
        )
    if any(curve.stand_in for curve in manifest.curves):
        caveats.append(f"The {axis}s are approximate, since another tokenizer than the model's counted them.")
    notes += describe_changes(manifest, of_base=False)
    has_wrong = (found.results["exact_match"] < 1).any()
    return Content(
        verdicts,
        without_constant(table, ["search"]),
        list(dict.fromkeys(caveats + notes)),
        caveats=caveats,
        conclusion=verdicts,
        command="distgen show DIR --wrong" if has_wrong else None,
        purpose="To read the wrong answers",
    )


def _title(manifest: ProbeManifest, curve: ProbeCurve) -> str:
    fixed = f"distance {curve.distances}" if manifest.axis == "length" else f"context {curve.context_length:,}"
    return f"{manifest.line_names()[curve.line]}, {curve.probe}, {fixed}"


def _describe(row: Row, axis: str, items: pd.DataFrame) -> str:
    if row["status"] != "done":
        why = f" ({row['error']})" if row["error"] else ""
        return f"incomplete, with {row['scored']} rows scored{why}. The same command continues it"

    def at(phase: str) -> str:
        return f"{row[phase]:.2f} at {row[f'{phase}_at']:,}"

    ends = f"{at(NEAR_END)} and {at(FAR_END)}"
    match row["shape"]:
        case "edge":
            place = f"{axis} {row['edge']:,} ({row['edge_low']:,} to {row['edge_high']:,})"
            what = f"the server's limit is at {place}" if row["cause"] == "limit" else f"recall breaks at {place}"
            words = f"{what}. Fresh examples score {at(BEFORE)} and {at(AFTER)}, and at the ends {ends}"
        case "gradual":
            words = f"no edge, since recall declines gradually. The ends score {ends}"
        case "dips":
            words = f"no edge, since recall dips and comes back. The ends score {ends}, and between them {at(AFTER)}"
        case "rises":
            words = f"no edge, since recall rises. The ends score {ends}"
        case "flat":
            bound = f"a fall between them of more than {max(row['largest_fall'], 0):.2f} is ruled out"
            words = f"no edge, since recall does not detectably fall. The ends score {ends}, and {bound}"
        case "no_signal":
            words = f"unclear, since it hardly recalls even at the near end. The ends score {ends}"
        case "falls":
            words = f"unclear. Recall falls, with {ends}, but neither an edge nor a slope is shown. {_MORE}"
        case _:
            words = f"unclear. Recall may fall or dip, but not detectably. The ends score {ends}. {_MORE}"
    return words + _describe_over_limit(row, items)


def _describe_over_limit(row: Row, items: pd.DataFrame) -> str:
    if not row["over_limit"]:
        return ""
    words = f". The server refused or cut {row['over_limit']} rows, which score 0 but are no misses of the model"
    sent = items.reindex(columns=["sent_tokens"])["sent_tokens"].groupby(items["status"] == "over_limit")
    if sent.ngroups == 2:  # a prompt ends before its row does, and so it tells more exactly what the server takes
        words += f". The longest prompt that it took has {sent.max()[False]:,.0f} tokens"
        words += f", and the shortest that it did not has {sent.min()[True]:,.0f}"
    refused = items[items["status"] == "over_limit"].reindex(columns=["error", "reply_room"]).dropna()
    if refused.empty:
        return words
    most = refused["reply_room"].max()
    room = (
        f"Those requests also asked for up to {most:,.0f} new tokens, so the server's context may be that much longer"
    )
    return f"{words}. {room}. The first had this error: {refused['error'].iloc[0]}"


def _describe_cost(summary: pd.DataFrame, manifest: ProbeManifest) -> str:
    """What was sent takes in trials and retries, but a command that was killed has not recorded its own."""
    prompts = max(int(summary["prompt_tokens"].sum()), sum(manifest.sent_tokens.values()))
    words = f"{summary['scored'].sum():,} rows, with {prompts:,} prompt tokens"
    if manifest.price:
        amount = describe_price(prompts, summary["completion_tokens"].sum(), manifest.price)
        words += f", which come to {amount} at your price, before any discount for cached tokens"
    return words


@house_style()
def location_figure(found: OfProbe) -> Picture:
    manifest, axis = found.meta, found.meta.axis
    figure, grid = panels([_title(manifest, curve) for curve in manifest.curves], f"{axis} (tokens)", "exact match")
    for axes, curve, row in zip(grid, manifest.curves, found.summary.to_dict("records"), strict=True):
        items = items_of_curve(found.items, curve).reindex(columns=[axis, "phase", "status", "exact_match"])
        asked = items[items["phase"].isin((SURVEY, SEARCH)) & items["status"].isin(SCORED)]
        right = asked["exact_match"].to_numpy(float)
        inward = np.where(right, -1, 1) * np.random.default_rng(0).uniform(0, 0.05, len(asked))
        axes.scatter(asked[axis].astype(float), right + inward, s=9, color=GREY, alpha=0.6, linewidths=0)

        confirmed = found.results[(found.results[list(curve.labels)] == list(curve.key)).all(axis=1)]
        point, score, low, high = confirmed[[axis, "exact_match", "ci_low", "ci_high"]].to_numpy(float).T
        axes.vlines(point, low, high, color=COLOURS[0], linewidth=1.2)
        axes.plot(point, score, "o", color=COLOURS[0], markersize=5)
        if row["verdict"] == "edge":
            axes.axvspan(row["edge_low"], row["edge_high"], color=BAND, linewidth=0, zorder=0)
            axes.axvline(row["edge"], color=COLOURS[1], linewidth=1.2)
        axes.set_ylim(SHARE)
    legend: dict[str, Any] = {
        "one row of the search": Line2D([], [], color=GREY, marker=".", linestyle=""),
        "fresh examples, with their 95% interval": Line2D([], [], color=COLOURS[0], marker="o", linestyle=""),
    }
    if (found.summary["verdict"] == "edge").any():
        legend["the edge, with its interval"] = (Patch(color=BAND), Line2D([], [], color=COLOURS[1]))
    caption = "The rows of the search lie at the top if they were answered rightly, and otherwise at the bottom."
    return Picture(axis, finish(figure, legend), caption)
