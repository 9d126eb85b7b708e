"""What the report of a study on text says: each variant's scores, and its paired differences from the earlier ones."""

from collections.abc import Sequence

import pandas as pd

from ..metrics.comparison import difference
from .comparison import with_interval
from .content import Grid
from .sentences import unfinished_seeds
from .series import Series

MAX_BASELINES = 5  # columns of a table of differences
NOTES = [
    "The distance is the number of tokens between the end of the source and the start of the query. The mean is the "
    "exact match over the tested distances, with its 95% interval. The floor is the score without the source.",
    "Generated training rows are made of other words than any probe's. A wording counts as trained if they had its "
    "source or its cue. Of a user's records, whole contexts are held out.",
    "The loss on plain text is in nats a token. Read it against that of a variant with no training steps.",
]
_DIFFERENCES = (
    "A cell is the row's exact match minus the column's, on the same items, pooled over the seeds. Its 95% interval "
    "covers the choice of examples. That of the seed shows in the scores of each."
)


def describe_series(series: Series) -> str:
    done, clauses = series.finished, []
    if len(done):
        means, losses = (", ".join(f"{value:.2f}" for value in done[column]) for column in ("mean", "plain_loss"))
        clauses = [f"scores {means} ({done['wording'].iloc[0]})", f"its loss on plain text is {losses}"]
    return "; ".join(clauses + unfinished_seeds(series.runs))


def difference_grids(series: Sequence[Series]) -> list[Grid]:
    """A table for each task and context length. A copy of the tables alone has no items, and gets none."""
    grids = []
    for setting in dict.fromkeys(each.setting for each in series):
        members = [(each, items) for each in series if each.setting == setting and len(items := _items(each))]
        rows = []
        for place, (each, items) in enumerate(members):
            row = {"variant": each.label, "each seed": ", ".join(f"{mean:.2f}" for mean in each.finished["mean"])}
            for column, (earlier, baseline) in enumerate(members[:-1][:MAX_BASELINES]):
                comparable = column < place and _rows_of(each) == _rows_of(earlier)
                row[f"minus {earlier.label}"] = _difference(baseline, items) if comparable else ""
            rows.append(row)
        if len(rows) > 1:
            grids.append(Grid(f"Paired differences: {setting}", rows, _DIFFERENCES))
    return grids


def _rows_of(series: Series) -> object:
    """All that decides its test rows."""
    settings = series.settings
    return settings["task"], "data" in settings["train"], settings["eval"], settings["model"]["weights"]


def _items(series: Series) -> pd.DataFrame:
    items = series.items()
    seeds = series.finished[["run", "seed"]]
    return items.merge(seeds, on="run")[["seed", "distance", "example", "context_id", "exact_match"]]


def _difference(a: pd.DataFrame, b: pd.DataFrame) -> str:
    """Seeds are paired where both sides have the same. Otherwise each of one side meets each of the other."""
    keys = ["distance", "example", *["seed"] * (set(a["seed"]) == set(b["seed"]))]
    return with_interval(difference(a.merge(b, on=keys, suffixes=("_a", "_b"))))
