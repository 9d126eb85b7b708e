"""What every task must do: give the same rows each time, and need its source, at the distance that it states."""

import functools
from collections import Counter
from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

from distgen_hf import DelayTask, EpisodeTask
from distgen_hf.tasks.distances import parse_distances
from distgen_hf.tasks.episode import Episode
from distgen_hf.tasks.randomness import Ints
from distgen_hf.tasks.task import IGNORED, Rows, Task

from .contract import Broken, Fault, first_fault, require_known_names

EXAMPLES = 600
TOO_EASY = 0.75  # the exact match without the source, from which a task does not need it
LOOKED_BACK = 256  # tokens before the answer, in which it is looked for
REDRAWN_EPISODES, REDRAWN_DRAWS = 6, 150
_METHODS = {"episode", "solve", "sources", "origins", "decoys", "words", "slots", "Options", "blind_exact_match"}


def check_task(kind: type[Task], band: list[int] | None = None, **options: Any) -> Fault | None:
    trial = Trial(kind, band, options)
    checks: dict[str, Callable[[], None]] = {
        "names": functools.partial(require_known_names, kind, _METHODS),
        "repeatable": trial.repeatable,
        "guessed": trial.guessed,
    }
    if kind.axis.has_source:
        checks["leak"] = trial.leak
    if issubclass(kind, EpisodeTask):
        checks["source"] = trial.solved if issubclass(kind, DelayTask) else trial.follows_from_the_source
    return first_fault(kind, checks)


class Trial:
    def __init__(self, kind: type[Task], band: list[int] | None, options: dict[str, Any]) -> None:
        self._kind, self._band, self._options = kind, band, options

    @functools.cached_property
    def task(self) -> Any:
        return self._kind(**self._options)

    @functools.cached_property
    def band(self) -> list[int]:
        return self._band or self.task.fit(parse_distances(self.task.default_band), training=True)

    @functools.cached_property
    def samples(self) -> dict[int, Rows]:
        """Test rows at the end of the band, and where there is a source, as far again."""
        points = [self.band[-1]]
        if self.task.axis.has_source:
            points.append(min(2 * self.band[-1] + 1, self.task.points[-1]))
        return {point: self.task.test_rows(point, range(EXAMPLES), band=self.band) for point in points}

    def repeatable(self) -> None:
        self.task.train_rows(self.band, range(64))
        if self.task.axis.has_source:
            self.task.test_rows(0, range(16), band=self.band)
        for point, rows in self.samples.items():
            again = self.task.test_rows(point, range(8, 16), band=self.band)
            if not np.array_equal(again.input_ids, rows.input_ids[8:16]):
                cause = "Draw all random numbers from `rng`, never from `random` or NumPy, and keep no state"
                raise Broken(f"an example is another one each time, so no run could be repeated. {cause}.")

    def guessed(self) -> None:
        for rows in self.samples.values():
            answer, count = Counter(map(tuple, rows.targets()[1].tolist())).most_common(1)[0]
            if count >= TOO_EASY * len(rows):
                words = " ".join(self.task.vocabulary[token] for token in answer if token != IGNORED)
                share = f"always saying `{words}` scores {count / len(rows):.2f}"
                raise Broken(f"the answer can be guessed: {share}. Look at {self._author}, and make answers vary.")

    def leak(self) -> None:
        for point, rows in self.samples.items():
            prompts, answers = self._prompts_without_source(rows), rows.targets()[1]
            found = [_best_lookup(prompts, answer) for answer in answers.T]
            if (score := np.all([right for _, right in found], axis=0).mean()) >= TOO_EASY:
                where = self._region(prompts.shape[1] - found[0][0], point)
                problem = f"the answer can be read off {where}, which scores {score:.2f} at distance {point}"
                raise Broken(f"{problem}. So the source is not needed. Look at {self._author}, and at the query.")
            before = prompts[:, : -self.task.query_length]  # a query may offer the answer among others
            if _holds(before, answers).mean() - _holds(before, np.roll(answers, 1, axis=0)).mean() >= 0.5:
                problem = "the answer's tokens are repeated outside the source, so a model could copy them from there"
                raise Broken(f"{problem}. Look at {self._author}, and keep it out of the gap and the decoys.")

    def solved(self) -> None:
        """Of a `DelayTask`."""
        for rows in self.samples.values():
            (places, origins), answers = self.task.locate(rows), rows.targets()[1]
            sources = np.take_along_axis(rows.input_ids, places, axis=1).tolist()
            if [list(self.task.solve(source)) for source in sources] != answers.tolist():
                cause = "`solve` may change its argument or draw at random, or `decoys` may overwrite the source"
                raise Broken(f"the answer is not what `solve` gives for the source in the row. {cause}.")
            if origins is not None and not np.array_equal(np.take_along_axis(rows.input_ids, origins, axis=1), answers):
                cause = "For each token of the answer, it must give that token's index in the source"
                raise Broken(f"the answer's tokens are not at the places that `origins` names. {cause}.")

    def follows_from_the_source(self) -> None:
        """Draw an episode again with one of its random numbers changed, and see what changes with the answer."""
        with_the_source = with_something_else = False
        for seed in range(REDRAWN_EPISODES):
            first = self.task.episode(rng := _OneChanged(seed, None), self.band[-1])
            for draw in range(min(rng.draws, REDRAWN_DRAWS)):
                other = self.task.episode(_OneChanged(seed, draw), self.band[-1])
                if _part(first, "answer") == _part(other, "answer"):
                    continue
                if first.tokens[: first.tested.answer.start] == other.tokens[: other.tested.answer.start]:
                    raise Broken("one prompt can have two answers. In `episode`, take the answer from the source.")
                if _part(first, "source") != _part(other, "source"):
                    with_the_source = True
                elif _part(first, "query") == _part(other, "query"):
                    with_something_else = True
        if with_something_else and not with_the_source:
            problem = "the answer changes with the lead or the gap, and never with the source"
            raise Broken(f"{problem}. In `episode`, check which fact is the `source`.")

    @property
    def _author(self) -> str:
        is_own = issubclass(self._kind, EpisodeTask) and not issubclass(self._kind, DelayTask)
        return "`episode`" if is_own else "`solve` and its inputs"

    def _prompts_without_source(self, rows: Rows) -> Ints:
        """Line the rows up at their answers. -1 stands for the source, and for what lies before a row's start."""
        ids = rows.input_ids.copy()
        np.put_along_axis(ids, self.task.locate(rows)[0], -1, axis=1)
        places = rows.targets()[0][:, :1] + np.arange(1 - LOOKED_BACK, 1)
        return np.where(places < 0, -1, np.take_along_axis(ids, places.clip(0), axis=1))

    def _region(self, tokens_back: int, distance: int) -> str:
        if tokens_back <= self.task.query_length:
            return "the query"
        return "the gap" if tokens_back <= self.task.query_length + distance else "the tokens before the source"


class _OneChanged(Random):
    """Python draws whole numbers through `random` where a subclass has its own, one call for each."""

    def __new__(cls, seed: int, changed: int | None) -> "_OneChanged":
        return super().__new__(cls)

    def __init__(self, seed: int, changed: int | None) -> None:
        super().__init__(seed)
        self.draws, self._changed = 0, changed

    def random(self) -> float:
        number, is_changed = super().random(), self.draws == self._changed
        self.draws += 1
        return Random(number).random() if is_changed else number


def _part(episode: Episode, name: str) -> list[Any]:
    return [episode.tokens[place] for place in getattr(episode.tested, name)]


def _best_lookup(prompts: Ints, answer: Ints) -> tuple[int, np.ndarray]:
    """Find the place whose token best predicts this answer token. One half makes a table, and the other tries it."""
    half, tries = len(answer) // 2, []
    for tokens in prompts.T:
        pairs = Counter(zip(tokens[:half].tolist(), answer[:half].tolist(), strict=True))
        table = dict(pair for pair, _ in reversed(pairs.most_common()))
        looked_up = np.array([table.get(token, token) for token in tokens[half:].tolist()])
        tries.append(looked_up == answer[half:])
    best = int(np.argmax([right.mean() for right in tries]))
    return best, tries[best]


def _holds(prompts: Ints, answers: Ints) -> np.ndarray:
    """Whether each prompt has its row of `answers` anywhere in it."""
    windows = np.lib.stride_tricks.sliding_window_view(prompts, min(answers.shape[1], prompts.shape[1]), axis=1)
    wanted = answers[:, None, : windows.shape[2]]
    return ((windows == wanted) | (wanted == IGNORED)).all(axis=2).any(axis=1)
