"""What an explanation says and shows of the heads that find the source."""

import numpy as np
import pandas as pd

from ..storage.columns import LABELS
from .budget import title_of
from .content import Grid, number
from .style import COLOURS, Picture, finish, house_style, panels

_NOTE = (
    "The chosen heads put the most attention on the source in rows that were answered rightly. A head is written as "
    "layer.head, both from 0. To switch it off is to make its output zero. Random sets are drawn from the other heads."
)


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
    figure, grid = panels(titles, "condition", "share of attention", columns=min(len(curves), 2))
    legend = {}
    for axes, (_, rows) in zip(grid, curves, strict=True):
        places, conditions = pd.factorize(rows["condition"])
        for side, (column, label) in enumerate({"on_source": "on the source", "on_decoys": "on all decoys"}.items()):
            shift, means = 0.36 * (side - 0.5), rows[column].groupby(places).mean()
            legend[label] = axes.bar(means.index + shift, means, 0.34, color=COLOURS[side], alpha=0.55)
            axes.scatter(places + shift, rows[column], s=9, color=COLOURS[side])
        axes.set_xticks(np.arange(len(conditions)), conditions)
        axes.set_ylim(0, 1)
    caption = "Where the chosen heads look as they predict the answer. A dot is one head, and a bar their mean."
    return Picture("heads", finish(figure, legend), caption)
