"""Which saved scores a command may not go on from.

A server's name says nothing of its weights. So its finished probe is asked afresh, and a stopped one continues only if
a sample of its saved rows still gets the same scores. A model in memory may have been hooked or patched since, and so
may any model by a plug-in. Its scores are kept only if it still gives them.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..analysis.ladder import scores_the_floor
from ..analysis.probes import SCORED
from ..backends.backend import Backend, Score
from ..errors import Halted
from ..progress import Bars
from ..runtime.ranks import Ranks
from .plan import Curve
from .store import Store, line_of_item

FEWEST_CHECKED, MOST_CHECKED = 8, 64  # between those, a quarter of a server's saved rows
TRIES = 3  # for a row to get its saved score again, since few servers are deterministic


class SavedRow(NamedTuple):
    curve: int  # its place among the store's curves
    number: int  # of its context
    branch: int
    exact_match: bool
    logprob: float | None


def forget_stale_scores(store: Store, ranks: Ranks, bars: Bars, *, uses_plugins: bool) -> None:
    """All ranks call this, since a model may be sharded over them. The folder's earlier state is kept inside it."""
    outdated = "An earlier release scored these rows otherwise, so they are redone"
    ranks.on_rank_0(lambda: _forget(store, store.folder.manifest.outdated_models, outdated, bars))
    ranks.on_rank_0(lambda: _forget_unasked_controls(store, bars))
    backends = {curves[0].stored.line: curves[0].backend for curves in store.lines()}
    served = {line: backend for line, backend in backends.items() if not backend.sees_weights}
    ranks.on_rank_0(lambda: _forget_changed_servers(store, served, bars))

    any_may_be_patched = uses_plugins or ranks.on_rank_0(lambda: store.folder.manifest.uses_plugins)
    lines = ranks.on_rank_0(lambda: list(backends))  # only rank 0 knows the labels that the folder has given
    changed = [
        line
        for line, backend in zip(lines, backends.values(), strict=True)
        if backend.sees_weights
        and (backend.may_be_patched or any_may_be_patched)
        and not _gives_saved_scores(line, backend, store, ranks)
    ]
    why = "The model no longer gives the saved scores, so its rows are scored afresh"
    ranks.on_rank_0(lambda: _forget(store, changed, why, bars))


def asks_servers_afresh(store: Store) -> bool:
    return store.folder.manifest.finished and not any(map(store.missing, store.curves))


def rows_to_check(saved: int) -> int:
    """Count the saved rows that a server is asked again before a stopped command goes on."""
    return min(max(math.ceil(saved / 4), FEWEST_CHECKED), MOST_CHECKED, saved)


def _forget(store: Store, lines: Collection[str], why: str, bars: Bars) -> None:
    if earlier := store.forget(lambda item: line_of_item(item) in lines):
        bars.say(f"{why}. The earlier result is in {earlier}.")


def _forget_unasked_controls(store: Store, bars: Bars) -> None:
    """An explanation of format 3 has controls under every condition."""
    if earlier := store.forget(lambda item: item["control"] and not scores_the_floor(item.get("condition"))):
        bars.say(f"Only the controls of the condition far are still used. The earlier result is in {earlier}.")


def _forget_changed_servers(store: Store, served: Mapping[str, Backend], bars: Bars) -> None:
    if asks_servers_afresh(store):
        stale, why = list(served), "A server's model may have changed, so its rows are asked afresh"
    else:
        stale = [line for line, backend in served.items() if not _gives_saved_answers(line, backend, store)]
        why = "The server no longer gives the saved answers, so its rows are asked afresh"
    _forget(store, stale, why, bars)


def _saved_rows(store: Store, line: str) -> list[SavedRow]:
    """List them by curve and then by distance. A control is wrong for any model, and so says little."""
    rows = []
    for place, curve in enumerate(store.curves):
        by_distance = defaultdict(list)
        for context in curve.contexts if curve.stored.line == line else ():
            for index, branch in enumerate(context.branches):
                if branch.distance is not None and (item := store.scored(curve, branch)):
                    saved = SavedRow(place, context.number, index, item["exact_match"], item.get("logprob"))
                    by_distance[branch.distance].append(saved)
        rows += [row for distance in sorted(by_distance) for row in by_distance[distance]]
    return rows


def _spread(rows: Sequence[SavedRow], count: int) -> list[SavedRow]:
    """Take rows at even steps, from the first to the last."""
    count = min(count, len(rows))
    return [rows[turn * (len(rows) - 1) // max(count - 1, 1)] for turn in range(count)]


def _by_curve(store: Store, rows: Sequence[SavedRow]) -> Iterator[tuple[Curve, list[SavedRow]]]:
    for place in dict.fromkeys(row.curve for row in rows):
        yield store.curves[place], [row for row in rows if row.curve == place]


def _score_again(curve: Curve, rows: Sequence[SavedRow]) -> list[tuple[SavedRow, Score]]:
    saved = {(row.number, row.branch): row for row in rows}
    work = [(curve.contexts[number], [branch]) for number, branch in sorted(saved)]
    return [(saved[number, branch], score) for batch in curve.backend.score(work) for number, branch, score in batch]


def _gives_saved_scores(line: str, backend: Backend, store: Store, ranks: Ranks) -> bool:
    """A local model is deterministic, so the log-probabilities of a few rows of each curve show any change."""
    rows, methods = ranks.on_rank_0(lambda: (_saved_rows(store, line), store.folder.manifest.scoring))

    def is_same(row: SavedRow, score: Score) -> bool:
        if row.logprob is None or score.logprob is None:
            return score.exact_match == row.exact_match
        return abs(score.logprob - row.logprob) <= backend.logprob_tolerance()

    def agrees(curve: Curve, saved: list[SavedRow]) -> bool:
        method = curve.prepare()
        again = _score_again(curve, _spread(saved, FEWEST_CHECKED))
        return method == methods.get(curve.stored.name, method) and all(is_same(*pair) for pair in again)

    def check() -> bool:
        with backend.opened(), contextlib.suppress(Halted):
            return all(agrees(curve, saved) for curve, saved in _by_curve(store, rows))
        return False

    return not rows or all(ranks.each(check))


def _gives_saved_answers(line: str, backend: Backend, store: Store) -> bool:
    """Raises a `ConnectionError` if the server does not answer enough to tell."""
    if not (rows := _saved_rows(store, line)):
        return True
    sample = _spread(rows, rows_to_check(len(rows)))
    with backend.opened():
        try:
            return all(_answers_agree(curve, saved) for curve, saved in _by_curve(store, sample))
        except Halted as halt:
            problem = f"cannot check that {line} still gives the saved answers ({halt})"
            raise ConnectionError(f"{problem}. Nothing was changed, and the same command tries again.") from None


def _answers_agree(curve: Curve, rows: Sequence[SavedRow]) -> bool:
    curve.prepare()
    unconfirmed, answered, error = set(rows), set(), None
    for _ in range(TRIES):
        for row, score in _score_again(curve, list(unconfirmed)):
            if score.status not in SCORED:
                error = score.error
                continue
            answered.add(row)
            if score.exact_match == row.exact_match:
                unconfirmed.remove(row)
    if 2 * len(answered) < len(rows):
        raise Halted(error)
    return not unconfirmed & answered
