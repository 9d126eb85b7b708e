"""The length tasks: solvers against the authors' answers, and samplers against the solvers.

data/algorithmic_vectors.jsonl was produced by the code of Ruoss et al. (arXiv 2305.16843), which is
google-deepmind/randomized_positional_encodings on GitHub.
"""

import json
import random
from collections import Counter
from itertools import zip_longest

import numpy as np
import pytest
from support import ROOT

from distgen_hf import LengthTask, get_task
from distgen_hf.tasks.randomness import RowRandom
from distgen_hf.tasks.task import IGNORED, TASKS

NAMES = [name for name, cls in TASKS.items() if issubclass(cls, LengthTask)]
VECTORS = [json.loads(line) for line in (ROOT / "tests/data/algorithmic_vectors.jsonl").read_text().splitlines()]


def sample(name, length, count=6):
    inputs, answers = get_task(name).sample(RowRandom(length, name, range(count)), length)
    return inputs.tolist(), [answer[answer != IGNORED].tolist() for answer in answers]


def test_solve_gives_the_authors_answers():
    assert len(VECTORS) == 150
    assert {vector["task"] for vector in VECTORS} == set(NAMES) - {"is_sorted"}
    assert [vector for vector in VECTORS if get_task(vector["task"]).solve(vector["input"]) != vector["answer"]] == []


def test_the_authors_short_inputs_are_ones_that_we_sample_too():
    for vector in (vector for vector in VECTORS if vector["length"] <= 4):
        assert vector["input"] in sample(vector["task"], vector["length"], 3000)[0], vector


@pytest.mark.parametrize("name", NAMES)
def test_the_sampler_agrees_with_the_solver(name):
    task = get_task(name)
    for length in [*range(task.shortest, 14), *random.Random(name).sample(range(14, 499), 8), 499, 500]:
        inputs, answers = sample(name, length)
        assert answers == [task.solve(source) for source in inputs], length
        assert {len(source) for source in inputs} == {length - (name == "modular_arithmetic" and length % 2 == 0)}
        assert all(0 <= token < len(task.input_words) for source in inputs for token in source)


def add(a, b):
    """As at school, on bits with the low one first."""
    bits, carry = [], 0
    for x, y in zip_longest([*a, 0], [*b, 0], fillvalue=0):
        carry, bit = divmod(x + y + carry, 2)
        bits.append(bit)
    return bits[: len(bits) - bits[::-1].index(1)]


@pytest.mark.parametrize("length", [3, 4, 9, 70, 200])
def test_arithmetic_against_school_methods_and_python(length):
    for source, answer in zip(*sample("binary_addition", length), strict=True):
        assert answer == [*add(source[: source.index(2)], source[source.index(2) + 1 :]), 2]
    for source, answer in zip(*sample("binary_multiplication", length), strict=True):
        a, b, product = source[: source.index(2)], source[source.index(2) + 1 :], []
        for shift in np.flatnonzero(b):
            product = add(product, [0] * shift + a)
        assert answer == [*product, 2]
    for source, answer in zip(*sample("compute_sqrt", length), strict=True):
        number, root = (int("".join(map(str, bits)), 2) for bits in (source, answer))
        assert 0 < root**2 <= number < (root + 1) ** 2
    for name in ("modular_arithmetic", "modular_arithmetic_brackets"):
        words = get_task(name).input_words
        for source, answer in zip(*sample(name, length), strict=True):
            assert answer == [eval("".join(words[token] for token in source)) % 5]


def test_non_zero_numbers_are_uniform():
    counts = Counter(map(tuple, sample("compute_sqrt", 3, 7000)[0]))
    assert len(counts) == 7
    assert (0, 0, 0) not in counts
    assert max(abs(count - 1000) for count in counts.values()) < 110


def test_in_is_sorted_the_symbols_say_nothing_without_their_order():
    by_symbols = {}
    for source, answer in zip(*sample("is_sorted", 3, 20_000), strict=True):
        by_symbols.setdefault(tuple(sorted(source)), []).extend(answer)
    assert all(len(set(symbols)) > 1 for symbols in by_symbols)
    assert max(abs(np.mean(answers) - 0.5) for answers in by_symbols.values()) < 0.08


@pytest.mark.parametrize("attention", ["bidirectional", "causal"])
@pytest.mark.parametrize("name", NAMES)
def test_rows_hold_the_input_and_its_answer_and_depend_on_their_index_alone(name, attention):
    task = get_task(name)
    task.attention = attention
    rows = task.test_rows(8, range(9))
    assert rows.input_ids.shape == (9, task.row_length(8))
    assert np.array_equal(task.test_rows(8, [7]).input_ids, rows.input_ids[7:8])
    for ids, index, targets in zip(rows.input_ids.tolist(), *rows.targets(), strict=True):
        source = ids[attention == "causal" :][: task.input_length(8)]
        answer = [task.answer_words[token] for token in task.solve(source)]
        assert [task.vocabulary[token] for token in targets[targets != IGNORED]] == answer
        assert task.vocabulary[ids[index[0]]] == ("?" if attention == "causal" else "<mask>")
        if attention == "bidirectional":
            assert {task.vocabulary[token] for token in ids[len(source) :]} == {"<mask>"}


def test_a_batch_has_one_length_and_all_lengths_come_up():
    batches = (get_task("solve_equation").train_rows(range(1, 7), range(4 * i, 4 * i + 4)) for i in range(60))
    assert {tuple(rows.distances[:, 0]) for rows in batches} == {(length,) * 4 for length in (3, 4, 5, 6)}


def test_input_blind_baselines():
    assert get_task("bucket_sort").blind_scores(270)["blind_token_accuracy"] == pytest.approx(0.91, abs=0.02)
    brackets = get_task("modular_arithmetic_brackets").blind_scores(100)
    assert brackets["blind_token_accuracy"] == pytest.approx(0.30, abs=0.04)
    expected = {"blind_exact_match": 1 / 8, "blind_token_accuracy": 1 / 2}
    assert get_task("reverse_string").blind_scores(3) == pytest.approx(expected, abs=0.03)
