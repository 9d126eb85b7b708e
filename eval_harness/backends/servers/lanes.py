"""Sending a probe's rows to a server over several connections, in the order that suits its prefix cache."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np

from ...errors import Halted
from ...text.rows import Branch, Context
from ..backend import Score, Scores, Work

MAX_ERRORS_IN_A_ROW = 8
Lane = Iterator[tuple[Context, int]]  # rows that follow each other on one connection, as a context and a branch's index


def score_in_lanes(score_row: Callable[[Context, Branch], Score], work: Work, connections: int) -> Scores:
    """Rows that start alike follow each other on one connection, so that the server prefills their start once."""
    lanes, errors_in_a_row = _lanes(work, connections), 0
    running: dict[Future[Score], tuple[int, int, Lane]] = {}
    pool = ThreadPoolExecutor(connections)

    def send_next(lane: Lane) -> None:
        for rows in itertools.chain([lane], lanes):
            if row := next(rows, None):
                context, index = row
                running[pool.submit(score_row, context, context.branches[index])] = context.number, index, rows
                return

    halt: Halted | None = None  # after which nothing more is sent. Replies that are under way are paid for, and kept
    try:
        for _ in range(connections):
            send_next(iter(()))
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, index, lane = running.pop(future)
                try:
                    score = future.result()
                except Halted as error:
                    halt = halt or error
                    continue
                yield [(number, index, score)]
                errors_in_a_row = errors_in_a_row + 1 if score.status == "error" else 0
                if errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                    halt = halt or Halted(f"{errors_in_a_row} requests in a row failed, the last with: {score.error}")
                if not halt:
                    send_next(lane)
        if halt:
            raise halt
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def shared_with_previous(work: Work, connections: int) -> int:
    """Count the tokens at the start of each prompt that the one before it in its lane has too."""
    total = 0
    for lane in _lanes(work, connections):
        for (earlier, first), (later, second) in itertools.pairwise(lane):
            cut = min(earlier.branches[first].cut, later.branches[second].cut)
            differs = np.not_equal(earlier.ids[:cut], later.ids[:cut]) if earlier is not later else np.zeros(1, bool)
            total += int(differs.argmax()) if differs.any() else cut
    return total


def _lanes(work: Work, connections: int) -> Iterator[Lane]:
    """The rows of each context, nearest cut first. Contexts that start alike share a lane, if that leaves enough."""

    def start_of(entry: tuple[Context, list[int]]) -> int:
        context = entry[0]
        if context.block is not None:
            return context.block
        return context.branches[0].example if context.shares_start else context.number

    groups = [list(entries) for _, entries in itertools.groupby(work, start_of)]
    for entries in groups if len(groups) >= connections else [[entry] for entry in work]:
        rows = [(context, index) for context, indices in entries for index in indices]
        yield iter(sorted(rows, key=lambda row: (row[0].number, row[0].branches[row[1]].cut)))
