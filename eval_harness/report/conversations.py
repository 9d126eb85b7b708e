"""What a reader must know about rows that are conversations."""

from collections.abc import Sequence

import pandas as pd

from ..analysis.ladder import FAR, LONG
from ..analysis.probes import items_of_curve
from ..results import OfProbe
from ..storage.manifests import BASE, ProbeCurve

_PLAIN = {
    "tools_as_text": "{model} was given tools as plain text: the assistant writes out "
    "each call, the user reports its result, and no tool is defined. That is done where a chat template drops or moves "
    "a part of them, and with --roles text.",
    "system_as_text": "{model} was given each system message as the start of the user's next one. That is "
    "done where a chat template refuses, drops or moves a system message, and with --roles text.",
    "transcript": "{model} has no chat template, so its conversations were rendered as a transcript, with lines such "
    "as `User: Hello.`",
    "one_text": "The records that {model} was given are conversations, but each was joined into one text without its "
    "roles. That is done with --roles none, with --layout scattered, and where most sources lie in a system prompt or "
    "in the only message.",
}
_COUNTED_AS_TRANSCRIPT = (
    "No chat template is known for {model}. It was sent real messages, but their tokens were counted in a transcript, "
    "with lines such as `User: Hello.` To count them in its own template, name its --tokenizer."
)
NOTE = (
    "In a conversation, the distance runs from the end of the text that holds the value to the start of the question's "
    "text, and counts the template's own tokens. A turn is a message of the user with all that answers it."
)


def describe_rendering(curves: Sequence[ProbeCurve]) -> list[str]:
    """Say what was not rendered as a model's own chat template would. A variant is named only where it differs."""
    found = []
    for curve in curves:
        sentences = _PLAIN | ({"transcript": _COUNTED_AS_TRANSCRIPT} if curve.prompt == "messages" else {})
        siblings = [each for each in curves if (each.model, each.probe) == (curve.model, curve.probe)]
        for name in curve.plain_rendering:
            is_shared = all(name in each.plain_rendering for each in siblings)
            found.append(sentences[name].format(model=curve.model if is_shared else f"{curve.model}, {curve.variant}"))
    return list(dict.fromkeys(found))


def conversation_caveats(folders: Sequence[OfProbe]) -> list[str]:
    caveats = []
    for each in folders:
        caveats += describe_rendering(each.meta.curves)
        for curve in (curve for curve in each.meta.curves if curve.is_conversation and curve.variant == BASE):
            if curve.condition in (None, LONG.name, FAR.name):  # The others are changed copies of these two.
                caveats += _describe_real_share(items_of_curve(each.items, curve), curve)
    return list(dict.fromkeys(caveats))


def conversation_notes(folders: Sequence[OfProbe]) -> list[str]:
    notes = []
    for each in folders:
        for curve in (curve for curve in each.meta.curves if curve.is_conversation):
            notes += [NOTE, *_describe_turns(items_of_curve(each.items, curve), curve)]
    return notes


def describe_kept(items: pd.DataFrame) -> str | None:
    """Say how far back a compactor still keeps the answer, whatever the model then makes of it."""
    if "kept" not in items or (shares := items.groupby("distance")["kept"].mean().dropna().astype(float)).empty:
        return None
    if shares.nunique() == 1:
        return f"The compactor keeps the answer in {shares.iloc[0]:.0%} of the rows at every distance"
    runs = [run for _, run in shares.groupby(shares.ne(shares.shift()).cumsum())]
    stretches = [f"{run.iloc[0]:.0%} {_distances(list(run.index))}" for run in runs]
    return (
        f"The share of rows in which the compactor keeps the answer is {', '.join(stretches[:-1])} and {stretches[-1]}"
    )


def _describe_real_share(items: pd.DataFrame, curve: ProbeCurve) -> list[str]:
    """A short distance has room for few of the user's turns, so their share moves with it."""
    if "real_between" not in items or (real := items.groupby("distance")["real_between"].mean().dropna()).empty:
        return []
    shares = (f"{real[distance] / distance:.0%} of distance {distance}" for distance in real.index[[0, -1]].unique())
    return [
        f"In the rows of {curve.probe}, whole turns of {curve.filler} make up {' and '.join(shares)}. The rest is "
        "decoys, and generated turns where none of yours fits."
    ]


def _distances(run: list[int]) -> str:
    return f"at distance {run[0]}" if len(run) == 1 else f"at distances {run[0]} to {run[-1]}"


def _describe_turns(items: pd.DataFrame, curve: ProbeCurve) -> list[str]:
    if "turns_between" not in items or (turns := items.groupby("distance")["turns_between"].median().dropna()).empty:
        return []
    pairs = ", ".join(f"{count:.0f} at {distance}" for distance, count in turns.items())
    return [f"{curve.probe}: the turns between source and question in a median row, by distance, are {pairs}."]
