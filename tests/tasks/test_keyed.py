import re
from collections import Counter

import numpy as np
import pytest

from distgen_hf import get_task

SOURCE = r"\[ (\d+)((?: \d+){3}) \]"


def text(task, ids):
    return " ".join(task.vocabulary[token] for token in ids)


@pytest.mark.parametrize("layout", ["packed", "single", "end"])
@pytest.mark.parametrize("filler", ["blank", "noise"])
def test_the_key_names_one_source_at_the_distance(filler, layout):
    task = get_task("keyed_copy", context_length=140, copy_length=3, symbols=4, filler=filler, layout=layout)
    for distance in (0, 5, 6, 11, 12, 18, 50, task.points[-1]):
        rows = task.test_rows(distance, range(20), band=[7, 13])
        for ids, index, answer in zip(rows.input_ids, *rows.targets(), strict=True):
            *earlier, episode, key = text(task, ids[: index[0] + 1]).split(" ? ")
            assert bool(earlier) <= (layout == "packed")
            sources = {match[1]: match for match in re.finditer(SOURCE, episode)}
            assert len(sources) == episode.count("[") == episode.count("]") == 4
            assert sources[key][2].strip() == text(task, answer)
            assert len(episode[sources[key].end() :].split()) == distance


def test_no_rank_is_a_good_guess():
    task = get_task("keyed_copy", copy_length=3, layout="single")
    for distance in (18, 100, task.points[-1]):
        rows = [text(task, ids) for ids in task.test_rows(distance, range(400), band=[20]).input_ids]
        ranks = Counter(
            [key for key, _ in re.findall(SOURCE, row)].index(row.split("? ")[1].split()[0]) for row in rows
        )
        assert max(abs(ranks[rank] / 400 - 0.25) for rank in range(4)) < 0.07


@pytest.mark.parametrize("name", ["full_copy", "selective_copy", "keyed_copy"])
def test_the_located_tokens_are_the_answer(name):
    task = get_task(name, filler="noise")
    rows = task.test_rows(33, range(8), band=[20])
    source, right = task.locate(rows)
    assert np.array_equal(np.take_along_axis(rows.input_ids, right, axis=1), rows.targets()[1])
    for ids, places in zip(rows.input_ids, source, strict=True):
        assert text(task, ids[[places[0] - 1, places[-1] + 1]]) == "[ ]"


def asked_key_counts(task, distance):
    """For each row, the number of sources that have the asked key, and whether any two have one key."""
    rows = task.test_rows(distance, range(300), band=range(15, 26))
    for ids, index in zip(rows.input_ids, rows.targets()[0], strict=True):
        words = text(task, ids[: index[0] + 1]).split()
        keys = [words[place + 1] for place, word in enumerate(words) if word == "["]
        yield keys.count(words[-1]), len(set(keys)) < len(keys)


@pytest.mark.parametrize(("decoys", "context_length"), [(1, 256), (3, 256), (3, 1000), (7, 400), (15, 256)])
def test_unique_keys_are_unique_in_the_whole_row(decoys, context_length):
    options = {"decoys": decoys, "context_length": context_length, "filler": "noise"}
    assert set(asked_key_counts(get_task("keyed_copy", unique_keys=True, **options), 20)) == {(1, False)}


def test_without_the_option_an_earlier_episode_often_holds_the_key():
    assert 0.3 < np.mean([count > 1 for count, _ in asked_key_counts(get_task("keyed_copy"), 20)]) < 0.55


@pytest.mark.parametrize("unique_keys", [False, True])
def test_seven_decoys_leave_one_chance_in_eight(unique_keys):
    task = get_task("keyed_copy", copy_length=3, layout="single", decoys=7, unique_keys=unique_keys)
    rows = task.test_rows(100, range(800), band=[20])
    ranks = Counter()
    for ids, answer in zip(rows.input_ids, rows.targets()[1], strict=True):
        sources, key = dict(re.findall(SOURCE, text(task, ids))), text(task, ids).split("? ")[1].split()[0]
        assert (len(sources), sources[key].strip()) == (8, text(task, answer))
        ranks[list(sources).index(key)] += 1
    assert max(abs(ranks[rank] / 800 - 1 / 8) for rank in range(8)) < 0.04


def test_there_must_be_a_symbol_for_each_key():
    with pytest.raises(ValueError, match="symbols: must be at least 17"):
        get_task("keyed_copy", decoys=16)
