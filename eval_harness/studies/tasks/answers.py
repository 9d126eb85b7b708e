"""What a trained model answered, and what kind of mistake a wrong answer is.

One teacher-forced pass gives the greedy answer up to its first wrong token. Where that much is the start of a decoy's
answer, another pass, forced with the decoy's, shows whether the model goes on to give all of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distgen_hf.tasks.randomness import Ints
from distgen_hf.tasks.task import IGNORED, Rows, Task

from ...analysis.mistakes import CUT_SHORT, decoy_columns
from ...backends.local.decoding import up_to_first_difference


@dataclass
class _Answer:
    right: list[int]
    given: list[int]  # as far as it is known
    decoys: dict[int, list[int]]  # the answers of the row's sources, by distance

    def draft(self) -> list[int] | None:
        """A decoy's answer that the given one may yet turn out to be."""
        known = len(self.given)
        return next((each for each in self.decoys.values() if each[:known] == self.given != each), None)


def describe_answers(task: Task, rows: Rows, guesses: Ints, guess: Callable[[Rows], Ints]) -> list[dict[str, Any]]:
    """Each row's columns. `guesses` line up with `rows.targets()`, and `guess` gives them for other rows."""
    places, targets = rows.targets()
    answers = []
    for tokens, place, guessed, target in zip(rows.input_ids, places, guesses, targets, strict=True):
        right, given = target[target != IGNORED].tolist(), guessed[target != IGNORED].tolist()
        if not task.axis.ragged:  # where it is, wrong answers have been decoded in full
            given = up_to_first_difference(given, right)
        decoys = {} if given == right else task.answers_in(tokens[: place[0] + 1].tolist())
        answers.append(_Answer(right, given, decoys))

    while drafts := {row: draft for row, answer in enumerate(answers) if (draft := answer.draft())}:
        chosen = np.array(list(drafts))
        forced = rows[chosen]
        np.put_along_axis(forced.input_ids, places[chosen] + 1, np.array(list(drafts.values())), axis=1)
        for (row, draft), guessed in zip(drafts.items(), guess(forced).tolist(), strict=True):
            known = answers[row].given  # kept, since rounding in another batch could break a tie the other way
            answers[row].given = up_to_first_difference(known + guessed[len(known) :], draft)
    vocabulary = task.vocabulary
    return [_columns(answer, int(rows.distances[row, 0]), vocabulary) for row, answer in enumerate(answers)]


def _columns(answer: _Answer, distance: int, vocabulary: list[str]) -> dict[str, Any]:
    right, given = (" ".join(_word(token, vocabulary) for token in ids) for ids in (answer.right, answer.given))
    if len(answer.given) < len(answer.right):
        given += CUT_SHORT
    columns: dict[str, Any] = {"answer": right, "prediction": given}
    if answer.given == answer.right:
        return columns
    for decoy_distance, decoy in answer.decoys.items():
        if decoy == answer.given:
            return columns | decoy_columns(decoy_distance, distance)
    return columns | {"mistake": "partial" if answer.given[0] == answer.right[0] else "other"}


def _word(token: int, vocabulary: list[str]) -> str:
    """Somebody's own model may have more tokens than the task."""
    return vocabulary[token] if token < len(vocabulary) else f"<{token}>"
