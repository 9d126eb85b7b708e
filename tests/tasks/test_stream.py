"""The stream tasks, against a parser that reads their text and shares no code with them."""

import hashlib
from collections import Counter
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from distgen_hf import get_task

NAMES = {"C": "stream_copy", "S": "stream_selective_copy"}


def words_of(task, rows):
    vocabulary = task.vocabulary
    return [[vocabulary[token] for token in row] for row in rows.input_ids.tolist()]


def parse(words, length=10):
    """Each paste whose whole source is in view: its control token, distance, first place, answer, and source's places.

    A window's first control token may open a pair or close one. This gives each reading that breaks no rule.
    """
    marks = [place for place, word in enumerate(words) if word in ("C", "S")]
    readings = [_pairs(words, marks[skip:], length) for skip in (0, 1)]
    return [reading for reading in readings if reading is not None]


def _pairs(words, marks, length):
    """None if the marks cannot be paired in this way."""
    found = []
    for opening, closing in zip(marks[::2], marks[1::2], strict=False):
        if words[opening] != words[closing] or words[opening + 1] not in ("R", words[opening]):
            return None
        places = [place for place in range(opening) if words[place].isdigit()][-length:]
        if len(places) == length and not any(words[place] in "CS" for place in range(places[0], opening)):
            answer = [words[place] for place in places if words[opening] == "C" or int(words[place]) % 2 == 0]
            pasted, following = words[closing + 1 :][: len(answer)], words[closing + 1 + len(answer) :][:1]
            if pasted != answer[: len(pasted)] or following not in ([], ["R"]):
                return None
            found.append((words[opening], closing - opening - 1, closing + 1, pasted, places))
    return found


def scored_by(pastes):
    """Place -> word, and the distances, as the paper scores a window."""
    scored, distances = {}, []
    for _, distance, start, answer, _ in pastes:
        own = {start + offset: word for offset, word in enumerate(answer) if start + offset >= 18}
        scored |= own
        distances += [distance] * bool(own)
    return scored, distances


def labelled(task, rows, row):
    scored = {place: task.vocabulary[label] for place, label in enumerate(rows.labels[row].tolist()) if label >= 0}
    return scored, [distance for distance in rows.distances[row].tolist() if distance >= 0]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    bands=st.dictionaries(st.sampled_from("CS"), st.lists(st.integers(0, 60), min_size=1, max_size=4), min_size=1),
    length=st.sampled_from([10, 10, 3, 17]),
    stream_tokens=st.sampled_from([None, 256, 5000]),
    seed=st.integers(0, 2**40),
)
def test_a_parser_recovers_every_scored_answer_and_distance(bands, length, stream_tokens, seed):
    mixture = [(get_task(NAMES[c], copy_length=length, stream_tokens=stream_tokens), band) for c, band in bands.items()]
    task = mixture[0][0]
    rows = task.mixed_rows(mixture, range(12), seed=seed)
    for row, words in enumerate(words_of(task, rows)):
        pastes = max(parse(words, length), key=len)
        assert scored_by(pastes) == labelled(task, rows, row)
        assert all(distance in bands[control] for control, distance, *_ in pastes)


@pytest.mark.parametrize("control", NAMES)
@pytest.mark.parametrize("pairs", ["own", "both"])
def test_a_test_row_scores_one_whole_paste_of_the_same_source_at_every_distance(control, pairs):
    task, answers, controls = get_task(NAMES[control], test_pairs=pairs), set(), set()
    for distance in (0, 1, 2, 20, 120, 225):
        rows = task.test_rows(distance, range(60))
        sources, right = task.locate(rows)
        for row, words in enumerate(words_of(task, rows)):
            pastes, (scored, distances) = max(parse(words), key=len), labelled(task, rows, row)
            (asked,) = (paste for paste in pastes if paste[2] == min(scored))
            assert (scored, distances) == scored_by([asked])
            assert (asked[0], asked[4]) == (control, sources[row].tolist())
            assert [words[place] for place in right[row][: len(scored)]] == asked[3]
            assert {paste[1] for paste in pastes} == {distance}
            answers.add((row, *asked[3]))
            controls |= {paste[0] for paste in pastes}
    assert len(answers) == 60
    assert controls == ({control} if pairs == "own" else {"C", "S"})


def test_runs_fit_the_binomial_and_all_else_is_uniform():
    """Only a gap's last run is cut. Of runs that could have been, as of those at a window's ends, none is counted."""
    task, runs, distances = get_task("stream_copy"), Counter(), Counter()
    rows = task.train_rows(range(15, 26), range(1500))
    for words in words_of(task, rows):
        pastes = max(parse(words), key=len)
        for _, distance, start, answer, _ in pastes[:2]:  # later ones may be cut off, and more often if they are long
            for opening in (start - distance - 1, start + len(answer)):  # the first run of the gap, and after the paste
                assert words[opening] == "R"
                runs[len(list(next(groupby(words[opening + 1 :], str.isdigit))[1]))] += 1
        distances[pastes[1][1]] += 1
    odds = stats.binom.pmf(range(1, 10), 9, 2 / 3)
    assert set(runs) <= set(range(1, 10))
    assert stats.chisquare([runs[k] for k in range(1, 10)], odds / odds.sum() * runs.total()).pvalue > 0.01
    assert stats.chisquare([distances[d] for d in range(15, 26)]).pvalue > 0.01
    fresh = rows.input_ids[:, 1:][rows.input_ids[:, :-1] == 128]
    assert stats.chisquare(np.bincount(fresh[fresh < 128], minlength=128)).pvalue > 0.01


def test_a_limited_stream_is_one_stream_of_that_many_tokens():
    task = get_task("stream_copy", stream_tokens=300)
    windows = {tuple(row) for row in task.train_rows([5, 9], range(1000)).input_ids.tolist()}
    assert len(windows) == 300 - 256 + 1
    assert sum(window[1:] in {other[:-1] for other in windows} for window in windows) == len(windows) - 1


def test_one_stream_serves_both_directions_of_a_mixture():
    c, s = (get_task("stream_copy"), [20]), (get_task("stream_selective_copy"), [30])
    one, other = c[0].mixed_rows([c, s], range(300), seed=1), s[0].mixed_rows([s, c], range(300), seed=1)
    assert np.array_equal(one.input_ids, other.input_ids)
    assert (one.input_ids == 129).sum() / (one.input_ids > 128).sum() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("control", NAMES)
def test_the_induction_baseline_is_the_slow_one(control):
    task = get_task(NAMES[control])
    rows = task.test_rows(12, range(200))
    (index, targets), guesses = rows.targets(), task.induction_guesses(rows)
    for row, words in enumerate(words_of(task, rows)):
        for place, guess in zip(index[row][targets[row] >= 0], guesses[row], strict=False):
            earlier = [other for other in range(place) if words[other] == words[place]]
            after = [int(word) for word in words[earlier[-1] + 1 : place + 1] if word.isdigit()]
            assert guess == next((symbol for symbol in after if control == "C" or symbol % 2 == 0), -1)
    right = guesses == targets
    assert right[:, 0].mean() < 0.05 < 0.75 < right[:, 1:].sum() / (targets[:, 1:] >= 0).sum()


def test_the_rows_never_change():
    digest = hashlib.sha256()
    for name in NAMES.values():
        task = get_task(name, stream_tokens=10_000_000)
        for rows in (task.train_rows(range(15, 26), range(64)), task.test_rows(60, range(8))):
            digest.update(np.stack([rows.input_ids, rows.labels]).astype("<i4").tobytes())
    assert digest.hexdigest()[:16] == "60a4198e590a0918"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"context_length": 30}, "too short"),
        ({"stream_tokens": 100}, "from 256"),
        ({"filler": "noise"}, "no such option"),
    ],
)
def test_bad_options(options, expected):
    with pytest.raises(ValueError, match=expected):
        get_task("stream_copy", **options)
