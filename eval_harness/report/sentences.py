"""A study's summary in plain words. No sentence claims more than every seed shows."""

import pandas as pd

from ..analysis.runs import SHORTCUT, has_shortcut
from ..analysis.summary import LEARNED, reaches
from .series import Series

NOTABLE_FLOOR = 0.2
NOTES = [
    "The distance is the number of tokens between the end of the source and the start of the query. The mean is the "
    "exact match over the tested distances, with its 95% interval. The floor is the score without the source.",
    "Generated training rows are made of other words than any probe's. A wording counts as trained if they had its "
    "source or its cue. Of a user's records, whole contexts are held out.",
    "The loss on plain text is in nats a token. Read it against that of a variant with no training steps.",
]


def describe_retest(run: pd.Series) -> str:
    """A low score here says that the model does not carry over to these rows, not that it never learned."""
    if shortcut := _describe_shortcut(run.to_frame().T):
        return shortcut
    if pd.isna(run["in_band"]):
        return "was not tested in its band"
    span = (
        f"; holds from {run['reach_low']:.0f} to {run['reach_high']:.0f}"
        if run["learned_band"]
        else ", so it has no reach"
    )
    first_token = f"; {_describe_first_token(run.to_frame().T)}" if "first_token_in_band" in run else ""
    return f"scores {band_score(run['in_band'])} in its band on these rows{span}{first_token}"


def band_score(score: float) -> str:
    """Two digits, where 0.899 must not read as the 0.90 that it missed."""
    return f"{score if reaches(score, LEARNED) else min(score, LEARNED - 0.01):.2f}"


def describe_seeds(runs: pd.DataFrame, trained_length: int | None = None) -> str:
    """`runs` are the summary's rows for the seeds of one variant. `trained_length` is given if tests have another."""
    done = runs[runs["status"] == "done"]
    clauses = [_describe_shortcut(done) or _describe_done(done, trained_length)] if len(done) else []
    if "floor" in done and NOTABLE_FLOOR <= done["floor"].max() < SHORTCUT:
        clauses.append(f"without its source it scores {done['floor'].max():.2f}")
    if "score" in done and done["score"].notna().any():
        score, blind = done["score"].mean(), done["blind_score"].mean()
        whose = "its token accuracy" if len(done) == 1 else "the mean token accuracy of all seeds"
        clauses.append(f"outside the band, {whose} is {score:.2f} (input-blind {blind:.2f})")
    if "first_token_in_band" in done and done["first_token_in_band"].notna().any():
        clauses.append(_describe_first_token(done))
    return "; ".join(clauses + unfinished_seeds(runs))


def unfinished_seeds(runs: pd.DataFrame) -> list[str]:
    clauses = []
    for status, words in (("failed", "failed"), ("pending", "not finished yet")):
        if count := int((runs["status"] == status).sum()):
            clauses.append(words if len(runs) == 1 else f"{count} of {len(runs)} seeds {words}")
    return clauses


def _describe_shortcut(done: pd.DataFrame) -> str | None:
    if not any(map(has_shortcut, done.to_dict("records"))):
        return None
    cause = "The task may give its answer away, or the encoding may see later tokens"
    return f"scores {done['floor'].max():.2f} with its source removed, so its curve is not one of recall. {cause}"


def _describe_first_token(done: pd.DataFrame) -> str:
    """A stream task's token accuracy can be high without the source ever being found."""
    return f"an answer's first token scores {', '.join(map(band_score, done['first_token_in_band']))} in the band"


def _describe_done(done: pd.DataFrame, trained_length: int | None) -> str:
    if done["learned_band"].isna().all():
        return "was not tested in its band, so whether it learned the band is unknown"
    learned = done[done["learned_band"].eq(True).fillna(False)]
    if learned.empty:
        scores = ", ".join(map(band_score, done["in_band"].dropna()))
        measure = done["measure"].iloc[0].replace("_", " ") if "measure" in done else "exact match"
        if trained_length and "validation" in done and done["validation"].notna().all():
            own = f"{', '.join(map(band_score, done['validation']))} in rows like those it was trained on"
            return f"fails in its band in this context ({measure} {scores} there, and {own})"
        if trained_length:
            shown = f"Its learning curve shows whether it learned it in rows of {trained_length:,} tokens"
            return f"fails in its band in this context ({measure} {scores} there). {shown}"
        return f"did not learn its band ({measure} {scores} there), so its curve says nothing about generalization"
    low, high = int(learned["reach_low"].max()), int(learned["reach_high"].min())
    holds = f"holds from {low} to {high}" if low < high else f"holds at {low} only"
    if low > high:
        holds = "holds on no span common to those seeds"
    elif len(learned) > 1:
        holds += " in each"
    seeds = "" if len(done) == 1 else f" in {len(learned)} of {len(done)} seeds"
    return f"learned its band{seeds}; {holds}"


def describe_series(series: Series) -> str:
    done, clauses = series.finished, []
    if len(done):
        means, losses = (", ".join(f"{value:.2f}" for value in done[column]) for column in ("mean", "plain_loss"))
        clauses = [f"scores {means} ({done['wording'].iloc[0]})", f"its loss on plain text is {losses}"]
    return "; ".join(clauses + unfinished_seeds(series.runs))
