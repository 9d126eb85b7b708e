"""Which saved scores a command may not go on from.

A server's name says nothing of its weights. So its finished probe is asked afresh, and a stopped one continues only if
a sample of its saved rows still gets the same scores.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..backends.backend import Backend, Halted
from ..metrics.probes import SCORED
from ..progress import Bars
from .plan import Curve
from .store import Store

FEWEST_CHECKED, MOST_CHECKED = 8, 64  # between those, a quarter of the saved rows
TRIES = 3  # for a row to get its saved score again, since few servers are deterministic


class SavedRow(NamedTuple):
    curve: Curve
    number: int  # of its context
    branch: int
    exact_match: bool


def forget_stale_scores(store: Store, bars: Bars) -> None:
    """The folder's earlier state is kept whole, in a folder inside it."""
    backends = dict.fromkeys(curve.backend for curve in store.curves)
    served = [backend for backend in backends if not backend.sees_weights]
    if store.folder.manifest.finished and not any(map(store.missing, store.curves)):
        stale, why = served, "A server's model may have changed, so its rows are asked afresh"
    else:
        stale = [backend for backend in served if not _still_agrees(backend, _sample(store, backend))]
        why = "The server no longer gives the saved answers, so its rows are asked afresh"
    labels = {backend.label for backend in stale}
    if earlier := store.forget(lambda item: item["model"] in labels):
        bars.say(f"{why}. The earlier result is in {earlier}.")

    unended = store.folder.manifest.unended_answers
    if earlier := store.forget(lambda item: item["model"] in unended and item["exact_match"]):
        bars.say(f"Right answers are scored again, to see that they end there. The earlier result is in {earlier}.")


def _sample(store: Store, backend: Backend) -> list[SavedRow]:
    """Spread evenly over the curves and their distances. A control is wrong for any model, and so says nothing."""
    rows = []
    for curve in (curve for curve in store.curves if curve.backend is backend):
        by_distance = defaultdict(list)
        for context in curve.contexts:
            for index, branch in enumerate(context.branches):
                if branch.distance is not None and (item := store.scored(curve, branch)):
                    by_distance[branch.distance].append(SavedRow(curve, context.number, index, item["exact_match"]))
        rows += [row for distance in sorted(by_distance) for row in by_distance[distance]]
    count = min(max(math.ceil(len(rows) / 4), FEWEST_CHECKED), MOST_CHECKED, len(rows))
    return [rows[turn * (len(rows) - 1) // max(count - 1, 1)] for turn in range(count)]


def _still_agrees(backend: Backend, rows: Sequence[SavedRow]) -> bool:
    """Raises a `ConnectionError` if the server does not answer enough to tell."""
    if not rows:
        return True
    with backend.opened():
        try:
            curves = {row.curve.key: row.curve for row in rows}.values()
            return all(_agree(curve, [row for row in rows if row.curve is curve]) for curve in curves)
        except Halted as halt:
            problem = f"cannot check that {backend.label} still gives the saved answers ({halt})"
            raise ConnectionError(f"{problem}. Nothing was changed, and the same command tries again.") from None


def _agree(curve: Curve, rows: Sequence[SavedRow]) -> bool:
    curve.backend.prepare(curve.contexts[0])
    saved = {(row.number, row.branch): row.exact_match for row in rows}
    unconfirmed, answered, error = set(saved), set(), None
    for _ in range(TRIES):
        work = [(curve.contexts[number], [branch]) for number, branch in sorted(unconfirmed)]
        for batch in curve.backend.score(work):
            for number, branch, score in batch:
                if score.status not in SCORED:
                    error = score.error
                    continue
                answered.add((number, branch))
                if score.exact_match == saved[number, branch]:
                    unconfirmed.remove((number, branch))
    if 2 * len(answered) < len(saved):
        raise Halted(error)
    return not unconfirmed & answered
