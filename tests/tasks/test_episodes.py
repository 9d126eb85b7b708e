"""Tasks that are written as episodes. Each row is solved again here from its words alone."""

import re
from collections import Counter

import numpy as np
import pytest

from distgen_hf import FILLER, Episode, EpisodeTask, get_task
from distgen_hf.tasks.task import IGNORED, TaskError


def last(words, word):
    return len(words) - 1 - words[::-1].index(word)


def flip_flop(words):
    write = last(words, "w")
    return [words[write + 1]], len(words) - 1 - (write + 2)


def associative_recall(words):
    pair = last(words[:-1], words[-1])
    return [words[pair + 1]], len(words) - 2 - (pair + 2)


def two_hop(words):
    link = last(words[:-1], words[-1])
    fact = last(words, words[link + 1])
    return [words[fact + 1]], len(words) - 2 - (fact + 2)


def keyed_copy(words):
    source = max(place for place, word in enumerate(words) if word == "[" and words[place + 1] == words[-1])
    return words[source + 2 : source + 7], len(words) - 2 - (source + 8)


SOLVERS = {flip_flop: {}, associative_recall: {}, two_hop: {}, keyed_copy: {"stale": 3, "decoys": 2}}


def answers(task, rows):
    """Give each scored answer's prompt, its words, and the distance that the rows state."""
    for ids, labels, distances in zip(rows.input_ids, rows.labels, rows.distances, strict=True):
        words = [task.vocabulary[token] for token in ids]
        starts = np.flatnonzero(labels != IGNORED)[:: task.answer_length]
        for start, distance in zip(starts, distances[distances >= 0], strict=True):
            yield words[:start], words[start : start + task.answer_length], distance


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize("filler", ["blank", "noise"])
@pytest.mark.parametrize("layout", ["single", "end", "packed"])
def test_a_solver_finds_each_answer_at_the_stated_distance(solve, filler, layout):
    task, band = get_task(solve.__name__, filler=filler, layout=layout, **SOLVERS[solve]), range(15, 26)
    tests = [task.test_rows(distance, range(12), band=band) for distance in (0, 1, 7, 60, task.points[-1])]
    found = [each for rows in (task.train_rows(band, range(24)), *tests) for each in answers(task, rows)]
    assert len(found) >= 84
    assert [solve(prompt) for prompt, *_ in found] == [(answer, distance) for _, answer, distance in found]


@pytest.mark.parametrize("solve", SOLVERS)
def test_an_example_has_one_answer_at_every_distance(solve):
    task = get_task(solve.__name__, **SOLVERS[solve])
    near, far = (task.test_rows(distance, range(20), band=[20]).targets()[1] for distance in (0, 100))
    assert np.array_equal(near, far)


@pytest.mark.parametrize("ignores", [0.1, 0.8, 0.98])
def test_a_flip_flop_history_has_its_share_of_ignores_and_only_true_reads(ignores):
    task, counts = get_task("flip_flop", ignores=ignores, layout="end"), Counter()
    for prompt, *_ in answers(task, task.test_rows(0, range(200), band=[20])):
        steps = re.findall(r"([wri]) (\d)", " ".join(prompt))
        counts.update(instruction for instruction, _ in steps[1:-1])
        for instruction, bit in steps:
            if instruction == "w":
                stored = bit
            assert instruction != "r" or bit == stored
    assert counts["i"] / counts.total() == pytest.approx(ignores, abs=0.02)


def test_associative_recall_trains_on_many_queries_a_row():
    rows = get_task("associative_recall").train_rows(range(60), range(20))
    assert (rows.labels != IGNORED).sum(axis=1).mean() > 4


@pytest.mark.parametrize("stale", [0, 1, 5])
def test_the_asked_key_has_its_number_of_stale_values(stale):
    task = get_task("keyed_copy", stale=stale, layout="end", filler="noise")
    for prompt, *_ in answers(task, task.test_rows(40, range(50), band=[20])):
        keys = [prompt[place + 1] for place, word in enumerate(prompt) if word == "["]
        assert (keys.count(prompt[-1]), len(keys)) == (stale + 1, stale + 4)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (lambda rng, distance: {"gap": [FILLER] * (distance + 1)}, "must have exactly `distance` tokens"),
        (lambda rng, distance: {"query": ["which"]}, "listed in `words`"),
        (lambda rng, distance: {"lead": [FILLER] * rng.randrange(9)}, "Fill the lead up to one length"),
        (lambda rng, distance: {"answer": [FILLER]}, "no model can predict"),
    ],
)
def test_an_episode_that_would_mislabel_its_rows_is_refused(parts, words):
    class Faulty(EpisodeTask):
        name = "faulty"

        def episode(self, rng, distance):
            sound = {"source": [3], "gap": [FILLER] * distance, "query": ["?"], "answer": [3]}
            return Episode.of(**sound | parts(rng, distance))

    with pytest.raises(TaskError, match=re.escape(words)):
        Faulty().train_rows([5], range(8))
