"""Rows are checked by parsing their text, which shares no code with the generator."""

import random
import re
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from transformers import AutoTokenizer

from distgen_hf import DelayTask, build_tokenizer, get_task
from distgen_hf.tasks.distances import format_distances, parse_distances
from distgen_hf.tasks.randomness import RowRandom

NAMES = ["full_copy", "selective_copy"]


def episodes(task, ids):
    """(start, distance, source, places of the answer) of each episode."""
    words = [task.vocabulary[i] for i in ids]
    marks = "".join(word if word in "[]?!" else "." for word in words)
    found = []
    for match in re.finditer(r"\[(\.+)\](\.*)[?!]", marks):
        source = [int(word) for word in words[slice(*match.span(1))]]
        found.append((match.start(), len(match[2]), source, range(match.end(), match.end() + task.options.copy_length)))
    assert len(found) == marks.count("[") == marks.count("]")
    return found


@pytest.mark.parametrize("layout", ["packed", "single", "end"])
@pytest.mark.parametrize("filler", ["blank", "noise"])
@pytest.mark.parametrize("name", NAMES)
def test_rows_say_what_they_claim(name, filler, layout):
    rng = random.Random(0)
    for seed in range(25):
        context, length = rng.randint(24, 150), rng.randint(1, 5)
        task = get_task(name, context_length=context, copy_length=length, filler=filler, layout=layout)
        band = sorted(rng.sample(task.points[:30], 3))
        tested = rng.choice([0, task.points[-1], rng.choice(task.points)])
        batches = task.train_rows(band, range(4), seed=seed), task.test_rows(tested, range(4), band=band, seed=seed)
        for is_test, rows in enumerate(batches):
            assert rows.input_ids.shape == (4, context)
            for ids, labels, distances in zip(rows.input_ids, rows.labels, rows.distances, strict=True):
                found = episodes(task, ids)
                scored = found[-1:] if is_test else found
                assert task.vocabulary[ids[0]] == "<bos>"
                assert [e[1] for e in scored] == distances[distances >= 0].tolist()
                assert all(e[1] in band for e in (found[:-1] if is_test else found))
                assert not is_test or found[-1][1] == tested
                assert np.flatnonzero(labels != -100).tolist() == [place for e in scored for place in e[3]]
                assert (labels[labels != -100] == ids[labels != -100]).all()
                for _, _, source, answer in found:
                    wanted = source if name == "full_copy" else [s for s in source if s % 2 == 0]
                    assert ids[answer].tolist() == wanted == task.solve(source)
                    assert len(source) == length * (1 if name == "full_copy" else 2)
                assert [e[0] for e in found[1:]] == [e[3].stop for e in found[:-1]]
                assert (task.vocabulary.index("_") in ids) <= (filler == "blank")
                if layout == "packed":
                    assert context - 1 - (found[-1][3].stop - found[0][0]) < len(source) + length + 3 + band[-1]
                else:
                    assert len(found) == 1
                    assert layout == "single" or found[0][3].stop == context


@pytest.mark.parametrize("name", NAMES)
def test_a_row_depends_on_its_index_seed_and_split_alone(name):
    task, band = get_task(name, filler="noise"), range(15, 26)
    batch = task.train_rows(band, range(10, 20), seed=3).input_ids
    assert (task.train_rows(band, [17], seed=3).input_ids[0] == batch[7]).all()
    others = task.train_rows(band, range(10, 20), seed=4), task.test_rows(20, range(10, 20), band=band, seed=3)
    assert len({row.tobytes() for rows in (batch, *(o.input_ids for o in others)) for row in rows}) == 30


def test_every_distance_meets_the_same_answers():
    near, far = (get_task("full_copy").test_rows(d, range(50), band=[20]).targets()[1] for d in (0, 200))
    assert (near == far).all()


def test_offsets_distances_symbols_and_interleavings_are_uniform():
    task = get_task("selective_copy", context_length=24, copy_length=2, layout="single")
    found = [episodes(task, ids)[0] for ids in task.train_rows([3, 4, 7], range(6000)).input_ids]
    samples = {
        3: [e[1] for e in found],
        11: [e[0] for e in found if e[1] == 4],
        16: [s for e in found for s in e[2]],
        6: [tuple(s % 2 for s in e[2]) for e in found],
    }
    for kinds, sample in samples.items():
        counts = Counter(sample)
        assert len(counts) == kinds
        assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_streams_and_draws_are_uncorrelated():
    rng = RowRandom(0, "train", range(8))
    draws = np.concatenate([rng.uniform(20_000), rng.uniform(20_000)])
    assert np.abs(np.corrcoef(draws) - np.eye(16)).max() < 0.03


@pytest.mark.parametrize("name", NAMES)
def test_the_blind_baseline_equals_a_simulation(name):
    task = get_task(name, copy_length=2, symbols=4)
    assert task.blind_exact_match() == pytest.approx(DelayTask.blind_exact_match(task), abs=0.01)


def test_a_distance_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="from 0 to 242"):
        get_task("full_copy").test_rows(243, [0], band=[20])


def test_the_saved_tokenizer_maps_text_and_ids_onto_each_other(tmp_path):
    task = get_task("selective_copy", filler="noise")
    build_tokenizer(task.vocabulary).save_pretrained(tmp_path)
    tokenizer, ids = AutoTokenizer.from_pretrained(tmp_path), task.train_rows([20], [0]).input_ids[0].tolist()
    assert len(tokenizer) == 23
    assert tokenizer(tokenizer.decode(ids)).input_ids == ids
    assert tokenizer(["<bos> [ 7 ]", "<bos>"], padding=True).input_ids == [[21, 17, 7, 18], [22, 22, 22, 21]]


@pytest.mark.parametrize(
    ("written", "numbers"),
    [(20, [20]), ("3-5", [3, 4, 5]), ("0-25:10", [0, 10, 20]), ("7, 1 - 2", [1, 2, 7]), ([4, "0-1"], [0, 1, 4])],
)
def test_spellings_of_distances(written, numbers):
    assert parse_distances(written) == numbers


def test_formatted_distances_read_back():
    rng = random.Random(0)
    for _ in range(500):
        numbers = sorted({*rng.sample(range(40), rng.randint(1, 25)), *range(40, 80, rng.randint(1, 12))})
        assert parse_distances(format_distances(numbers)) == numbers
