"""What every registered task must do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distgen_hf import build_tokenizer, get_task
from distgen_hf.tasks.distances import parse_distances
from distgen_hf.tasks.task import IGNORED, TASKS

every_task = pytest.mark.parametrize("name", list(TASKS))


@every_task
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**63 - 1),
    indices=st.lists(st.integers(0, 10**9), min_size=2, max_size=5),
    turn=st.integers(0, 99),
)
def test_a_test_row_depends_on_its_seed_and_index_alone(name, seed, indices, turn):
    task = get_task(name)
    band = task.fit(parse_distances(task.default_band), training=True)
    point = band[turn % len(band)]
    rows = task.test_rows(point, indices, band=band, seed=seed)
    alone = task.test_rows(point, indices[-1:], band=band, seed=seed)
    assert np.array_equal(rows.input_ids[-1:], alone.input_ids)
    assert np.array_equal(rows.labels[-1:], alone.labels)
    assert rows.input_ids.shape == (len(indices), task.row_length(point))
    assert rows.distances.tolist() == [[point]] * len(indices)
    assert (rows.labels != IGNORED).any(axis=1).all()


@every_task
def test_training_rows_stay_in_their_band_and_survive_their_tokenizer(name):
    task = get_task(name)
    band = task.fit(parse_distances(task.default_band), training=True)
    rows, tokenizer = task.train_rows(band, range(8)), build_tokenizer(task.vocabulary)
    assert set(rows.distances.ravel()) - {-1} <= set(band)
    assert not np.array_equal(rows.input_ids, task.train_rows(band, range(8), seed=1).input_ids)
    assert tokenizer(tokenizer.batch_decode(rows.input_ids)).input_ids == rows.input_ids.tolist()
    assert type(task).__doc__, "`distgen list` shows the first line of the class's docstring"
