"""What the report of a study on text says of each variant."""

from .sentences import unfinished_seeds
from .series import Series

NOTES = [
    "The distance is the number of tokens between the end of the source and the start of the query. The mean is the "
    "exact match over the tested distances, with its 95% interval. The floor is the score without the source.",
    "Generated training rows are made of other words than any probe's. A wording counts as trained if they had its "
    "source or its cue. Of a user's records, whole contexts are held out.",
    "The loss on plain text is in nats a token. Read it against that of a variant with no training steps.",
]


def describe_series(series: Series) -> str:
    done, clauses = series.finished, []
    if len(done):
        means, losses = (", ".join(f"{value:.2f}" for value in done[column]) for column in ("mean", "plain_loss"))
        clauses = [f"scores {means} ({done['wording'].iloc[0]})", f"its loss on plain text is {losses}"]
    return "; ".join(clauses + unfinished_seeds(series.runs))
