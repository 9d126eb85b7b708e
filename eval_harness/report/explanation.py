"""What an explanation says and shows: each cause's loss, what has changed between two, and the heads that it found."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import AutoLocator

from ..analysis.ladder import ALONE, ALONE_FAR, ALONE_LONG, TASK_TOLERANCE, detectable
from ..analysis.summary import LEARNED
from ..storage.columns import LABELS
from .content import Grid, number
from .numbers import USUAL_DIGITS, digits_that_add_up, spell_change, spelt, with_bounds
from .plot import SHARE
from .style import COLOURS, GREY, Picture, finish, house_style, is_narrow, panels

Row = dict[Any, Any]
ROUNDING = 1e-9  # A loss that is no larger is none at all.
_WHAT_COSTS = {
    "task": "even alone and near in a short row, it misses",
    "competition": "decoys that look like the source cost",
    "length": "the longer context costs",
    "distance": "moving the source back costs",
    "interaction": "decoys hurt when the source is far, which costs",
}
_LOSSES = {
    "task": "the misses of a lone, near source in a short row",
    "competition": "what decoys cost in that row",
    "length": "what the full context length then costs",
    "distance": "what a source loses as it moves back",
    "interaction": "what decoys add to that loss",
}
MAY_BE_CUT = (
    "The server gave no token counts to check, so it may have cut the prompts, and that would look the same. Have it "
    "report its usage, or explain the model locally"
)
MAY_BE_THE_START = (
    "It also misses the source of a short row, which lies near the row's start just as a far source does. So a far "
    "source cannot be told from one near the start"
)
MAY_BE_A_FLOOR = (
    "It loses a far source among decoys, but misses a lone one at least as often. So distance cannot be told from "
    "the interaction"
)
_CHANGES = "A loss of B minus the same loss of A, on the same examples, with its 95% interval."
_NAMED, _OTHER, _KEPT = COLOURS[1], "#BBBBBB", COLOURS[0]
_NOTE = (
    "The chosen heads put the most attention on the source in rows that were answered rightly. A head is written as "
    "layer.head, both from 0. To switch it off is to make its output zero. Random sets are drawn from the other heads."
)


def title_of(key: tuple[Any, ...]) -> str:
    return "{}, {}, context {}".format(*key)


def with_interval(row: Row, column: str, sign: str = "", digits: int = USUAL_DIGITS) -> str:
    return with_bounds(row[column], row["ci_low"], row["ci_high"], sign, digits)


def describe_budget(losses: pd.DataFrame, scores: Mapping[str, float], doubt: str | None) -> str:
    """`losses` are one curve's rows of the budget, and `scores` are its scores under each condition.

    A `doubt` says why no cause can be named.
    """
    score = f"it scores {max(1 - losses['loss'].sum(), 0):.2f} with the source far"
    if doubt:
        return f"{score}, but no cause can be named. {doubt}"
    if not (found := detectable(losses, scores).to_dict("records")):
        too_few = " with so few examples" if losses["loss"].sum() > 1 - LEARNED else ""
        return f"{score}, and no cause of misses is detectable{too_few}{_describe_short_rows(losses, scores)}"
    first, *others = found
    words = f"{score}, and the largest cause is {first['cause']}: {_WHAT_COSTS[first['cause']]}"
    besides = "".join(f"; {row['cause']} costs {with_interval(row, 'loss')}" for row in others)
    if first["cause"] in ("length", "distance", "interaction"):
        besides += f"; without decoys, the far source scores {scores[ALONE_FAR.name]:.2f}"
    return f"{words} {with_interval(first, 'loss')}{besides}{_describe_short_rows(losses, scores)}"


def _describe_short_rows(losses: pd.DataFrame, scores: Mapping[str, float]) -> str:
    """The task's loss is measured in short rows. If longer ones win it back, then the task is not its cause."""
    if losses.set_index("cause")["ci_low"]["task"] <= TASK_TOLERANCE or scores.get(ALONE_LONG.name, 0) < LEARNED:
        return ""
    short, long = scores[ALONE.name], scores[ALONE_LONG.name]
    return f". A lone source nearby scores only {short:.2f} in a short row, but {long:.2f} at the full length"


def describe_cost_of_decoys(row: Row) -> str | None:
    if row["ci_low"] <= 0 <= row["ci_high"]:
        return None
    digits = digits_that_add_up([row["competition_near"], row["change"]], row["competition_far"])
    near, far = (spelt(row[f"competition_{end}"], digits=digits) for end in ("near", "far"))
    change = with_interval(row, "change", "+", digits)
    return f"they cost {near} with the source near and {far} with it far, a change of {change}"


def budget_grids(budget: pd.DataFrame) -> list[Grid]:
    """Give each curve's losses under the names that the figure has for them."""
    grids = []
    for key, losses in budget.groupby(LABELS, sort=False):
        left = 1 - losses["loss"].sum()
        digits = digits_that_add_up([*losses["loss"], left], 1)
        rows = [
            {
                "cause": row["cause"],
                "loss": with_interval(row, "loss", digits=digits),
                "what it is": _LOSSES[row["cause"]],
            }
            for row in losses.to_dict("records")
        ]
        rows.append({"cause": "far score", "loss": spelt(left, digits=digits), "what it is": "what is left of 1"})
        grids.append(Grid(f"{title_of(key)}, losses", rows, "A loss is in exact match, with its 95% interval."))
    return grids


def _bar_panels(titles: list[str], xlabel: str) -> tuple[Figure, list[Axes]]:
    """Give panels for bars that lie on their sides, from the top down, so that their names fit a narrow page."""
    figure, grid = panels(titles, xlabel, "", share_y=False, columns=1 if is_narrow() else min(len(titles), 2))
    for axes in grid:
        axes.xaxis.set_major_locator(AutoLocator())
        axes.grid(visible=False, axis="y")
        axes.grid(visible=True, axis="x")
        axes.invert_yaxis()
    return figure, grid


@house_style()
def budget_figure(budget: pd.DataFrame, causes: dict[tuple[Any, ...], str]) -> Picture:
    curves = list(budget.groupby(LABELS, sort=False))
    figure, grid = _bar_panels([title_of(key) for key, _ in curves], "exact match")
    for axes, (key, losses) in zip(grid, curves, strict=True):
        loss, places = losses["loss"].to_numpy(), np.arange(len(losses))
        left = 1 - loss.cumsum()  # after each step
        colours = np.where(losses["cause"] == causes[key], _NAMED, _OTHER)
        axes.barh(places, loss, 0.6, left=left, color=colours)
        axes.barh(len(loss), left[-1], 0.6, color=_KEPT)
        axes.vlines(left, places - 0.3, places + 1.3, color=GREY, linewidth=0.6)
        axes.hlines(places, left + loss - losses["ci_high"], left + loss - losses["ci_low"], color="black", linewidth=1)
        axes.set_yticks([*places, len(loss)], [*losses["cause"], "far score"])
        axes.set_xlim(SHARE)
    legend = {"the largest detectable loss": Patch(color=_NAMED), "other losses": Patch(color=_OTHER)}
    caption = "From 1 down to the far score: what each step loses, with that loss's 95% interval."
    return Picture("budget", finish(figure, legend), caption)


def describe_loss_changes(changes: pd.DataFrame) -> list[tuple[str, str]]:
    found = []
    for (a, b, *rows), own in changes.groupby(["a", "b", "probe", "context_length"], sort=False):
        left = own.assign(a_left=1 - own["a_loss"].cumsum(), b_left=1 - own["b_loss"].cumsum())  # after each step
        clauses = [
            _describe_loss_change(row)
            for row in left.sort_values("change").to_dict("records")
            if not row["ci_low"] <= 0 <= row["ci_high"] and max(row["a_loss"], row["b_loss"]) > ROUNDING
        ]
        found.append((title_of((f"{b} against {a}", *rows)), "; ".join(clauses) or "no loss has detectably changed"))
    return found


def _describe_loss_change(row: Row) -> str:
    """A loss also falls where earlier steps leave less to lose, and that is no gain."""
    before, after, change = spell_change(row["a_loss"], row["b_loss"], [row["change"], row["ci_low"], row["ci_high"]])
    sizes = f"from {before} to {after}, a change of {change}"
    if row["change"] > 0:
        return f"the loss to {row['cause']} grew {sizes}"
    words = f"the loss to {row['cause']} fell {sizes}"
    if row["b_left"] > row["a_left"]:
        return words
    scores = f"{max(row['b_left'], 0):.2f} against {max(row['a_left'], 0):.2f}"
    return f"{words}, but B had less left to lose: after this step it scores {scores}"


def loss_change_grid(changes: pd.DataFrame) -> Grid:
    rows = [
        {"probe": f"{row['probe']}, context {row['context_length']}", "cause": row["cause"]}
        | {"A": number(row["a_loss"]), "B": number(row["b_loss"]), "change": with_interval(row, "change", "+")}
        for row in changes.to_dict("records")
    ]
    return Grid("Which loss has changed", rows, _CHANGES)


@house_style()
def loss_change_figure(changes: pd.DataFrame) -> Picture:
    curves = list(changes.groupby(["a", "b", "probe", "context_length"], sort=False))
    titles = [title_of((f"{b} against {a}", *rows)) for (a, b, *rows), _ in curves]
    figure, grid = _bar_panels(titles, "loss of exact match")
    legend = {}
    for axes, (_, own) in zip(grid, curves, strict=True):
        places = np.arange(len(own))
        for side, (label, column) in enumerate({"A": "a_loss", "B": "b_loss"}.items()):
            legend[label] = axes.barh(places + 0.36 * (side - 0.5), own[column], 0.34, color=COLOURS[side])
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set_yticks(places, own["cause"])
    return Picture("losses", finish(figure, legend), "What each cause costs A and B. The table has the intervals.")


def describe_ablation(ablation: pd.DataFrame) -> list[tuple[str, str]]:
    found = []
    for key, rows in ablation.groupby(LABELS, sort=False):
        whole, chosen, *others = rows.to_dict("records")
        words = f"switching off the {len(chosen['heads'].split())} that look most at the source takes exact match from "
        words += f"{whole['exact_match']:.2f} to {chosen['exact_match']:.2f} under the condition {whole['condition']}"
        if scores := [row["exact_match"] for row in others]:
            are_needed = chosen["ci_high"] < min(*scores, whole["exact_match"])
            meaning = "the answers depend on them" if are_needed else "they are not shown to matter more than others"
            words += f"; as many random ones leave {min(scores):.2f} to {max(scores):.2f}, so {meaning}"
        found.append((f"{title_of(key)}, heads", words))
    return found


def ablation_grid(ablation: pd.DataFrame) -> Grid:
    rows = [
        {"curve": title_of(tuple(row[name] for name in LABELS)), "switched off": row["switched_off"]}
        | {"heads": row["heads"], "exact match": number(row["exact_match"])}
        for row in ablation.to_dict("records")
    ]
    return Grid("Switching heads off", rows, _NOTE, long=True)


@house_style()
def heads_figure(attention: pd.DataFrame) -> Picture:
    curves = list(attention[attention["chosen"]].groupby(LABELS, sort=False))
    titles = [title_of(key) for key, _ in curves]
    figure, grid = _bar_panels(titles, "share of attention")
    legend = {}
    for axes, (_, rows) in zip(grid, curves, strict=True):
        places, conditions = pd.factorize(rows["condition"])
        for side, (column, label) in enumerate({"on_source": "on the source", "on_decoys": "on all decoys"}.items()):
            shift, means = 0.36 * (side - 0.5), rows[column].groupby(places).mean()
            legend[label] = axes.barh(means.index + shift, means, 0.34, color=COLOURS[side], alpha=0.55)
            axes.scatter(rows[column], places + shift, s=9, color=COLOURS[side])
        axes.set_yticks(np.arange(len(conditions)), conditions)
        axes.set_xlim(0, 1)
    caption = "Where the chosen heads look as they predict the answer. A dot is one head, and a bar their mean."
    return Picture("heads", finish(figure, legend), caption)
