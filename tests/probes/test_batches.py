"""Contexts go through a model together, in few passes, and get the scores that they would get alone."""

import contextlib
import random
from dataclasses import replace

import pandas as pd
import pytest
import torch
from language import language_model, plain_logprob, read_items, save_language_model, shapes_of_passes, tokenizer
from support import ROOT
from torch.overrides import TorchFunctionMode

from eval_harness import explain, probe
from eval_harness.backends.local import batches, passes, scores
from eval_harness.backends.local import model as local_model
from eval_harness.backends.local.memory import Footprint
from eval_harness.backends.local.side_by_side import Together
from eval_harness.text.rows import Branch, Context

SCORES = ["distance", "example", "exact_match", "prediction", "token_accuracy", "logprob"]
SMALL = {"context_length": 160, "distances": [20, 45, 70], "examples": 13, "decoys": 1}


@pytest.fixture
def run(monkeypatch):
    def with_batches_of(tokens, model, **options):
        monkeypatch.setattr("eval_harness.backends.local.model.batch_tokens", lambda device: tokens)
        with shapes_of_passes() as shapes:
            items = probe(model, tokenizer=tokenizer(), progress=False, **options).items
        return items[SCORES], shapes

    return with_batches_of


class HostReads(TorchFunctionMode):
    """Counts the calls that would wait for a device, outside the model's own forward pass."""

    count, is_in_model = 0, False

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        waits = function.__name__ in ("tolist", "item", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__float__")
        self.count += waits and not self.is_in_model
        return function(*arguments, **keywords or {})


def test_a_default_probe_takes_few_passes_shapes_and_reads(run, monkeypatch):
    model, reads = language_model(), HostReads()
    alone, one_by_one = run(0, model)
    score, forward = scores.RowScorer.__call__, passes.forward

    def counted(self, batch):
        with reads:
            return score(self, batch)

    def uncounted(*arguments, **options):
        reads.is_in_model = True
        found = forward(*arguments, **options)
        reads.is_in_model = False
        return found

    monkeypatch.setattr(scores.RowScorer, "__call__", counted)
    monkeypatch.setattr(passes, "forward", uncounted)
    together, shapes = run(40_000, model)
    pd.testing.assert_frame_equal(together, alone, atol=1e-4)

    batched = [shape for shape in shapes if shape[0] == 8]  # the 8 blocks. The other passes are the checks
    distances = together["distance"].nunique()
    assert len(shapes) <= len(one_by_one) / 4
    assert len(set(batched)) <= distances + 4  # a prefill for each distance, and the queries and drafts
    assert 0 < reads.count == len(batched) - distances  # one for each pass that is no prefill
    assert sum(rows * width for rows, width in shapes) < 1.05 * sum(rows * width for rows, width in one_by_one)


@pytest.mark.parametrize("options", [{}, {"anchor": "source"}, {"layout": "scattered"}, {"probe": "code"}], ids=str)
@pytest.mark.parametrize("kind", ["llama", "windowed", "alibi"])
def test_a_batch_gives_the_answers_of_its_rows_alone(run, kind, options):
    model, settings = language_model(kind), SMALL | options | {"shots": 0}
    (alone, _), (together, shapes) = (run(tokens, model, **settings) for tokens in (0, 700))
    pd.testing.assert_frame_equal(together, alone, atol=1e-4)
    assert max(rows for rows, _ in shapes) == 700 // 160


@pytest.mark.parametrize(("kind", "is_padded"), [("llama", True), ("windowed", False)])
def test_records_of_unequal_length_share_a_batch_where_a_mask_hides_the_padding(run, kind, is_padded):
    model = language_model(kind)
    settings = {"data": ROOT / "examples/records.jsonl", "context_length": 400, "distances": [30, 120], "examples": 8}
    (alone, _), (together, shapes) = (run(tokens, model, **settings) for tokens in (0, 40_000))
    pd.testing.assert_frame_equal(together, alone, atol=1e-4)
    assert (max(rows for rows, _ in shapes) == 8) == is_padded


def test_an_explanation_checks_its_way_once_and_asks_its_controls_once(monkeypatch):
    checked, choose = [], local_model.choose_way
    monkeypatch.setattr(local_model, "choose_way", lambda *given: checked.append(given) or choose(*given))
    model, settings = language_model(), {"context_length": 320, "examples": 4, "decoys": 1, "progress": False}
    found = explain(model, tokenizer=tokenizer(), **settings)
    assert len(checked) == 1
    assert found.items.query("control")["condition"].tolist() == ["far"] * 4
    assert found.summary.dropna(subset="floor")["condition"].tolist() == ["far"]

    with model.model.norm.register_forward_hook(lambda module, given, states: None):
        explain(model, tokenizer=tokenizer(), **settings)
    assert len(checked) == 1 + 7


@pytest.mark.parametrize("scorer", [Together(shares_starts=True), passes.in_turn, passes.InTurnAfterSharedStart()])
def test_any_of_a_groups_branches_can_be_asked_again_with_answers_of_any_length(scorer):
    model, rng = language_model(), random.Random(0)

    def tokens(count):
        return [rng.randrange(6, 4000) for _ in range(count)]

    contexts = [Context(row, tokens(30), [], [], []) for row in range(3)]
    asked = [[Branch(row, cut, None, cut, tokens(3), tokens(2)) for cut in (11, 20, 30)] for row in range(3)]
    with torch.no_grad():
        for group, forward in scorer(model, batches.Batch(contexts, asked)):
            forward(group)
            for _ in range(4):
                some = rng.sample(group, rng.randint(1, len(group)))
                some = [replace(branch, answer=tokens(rng.randint(1, 5))) for branch in some]
                for branch, logits in zip(some, forward(some), strict=True):
                    row = contexts[branch.example].row(branch)[: branch.answer_start + len(branch.answer) - 1]
                    expected = model(torch.tensor([row])).logits[0, branch.answer_start - 1 :]
                    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


def test_a_batch_is_halved_until_it_fits(run, monkeypatch, tmp_path):
    model, forward = language_model(), passes.forward

    def with_room_for_two(model, rows, keep, *more, **options):
        if len(rows) > 2 and keep:  # after the prefill, which must then not be taken for that of the next batch
            raise torch.OutOfMemoryError
        return forward(model, rows, keep, *more, **options)

    monkeypatch.setattr(passes, "forward", with_room_for_two)
    _, shapes = run(40_000, model, save_inputs=True, out=tmp_path, **SMALL)
    items = read_items(tmp_path)
    assert len(items) == 13 * 4
    assert [item["logprob"] for item in items] == pytest.approx([plain_logprob(model, i) for i in items], abs=1e-3)
    assert [rows for rows, _ in shapes if rows > 2] == [6, 6, 3, 3]


def test_a_hook_that_would_mix_rows_gets_one_context_at_a_time(run):
    model = language_model()
    model.model.norm.register_forward_hook(lambda module, given, states: states + states.mean(dim=0))
    _, shapes = run(40_000, model, **SMALL)
    assert {rows for rows, _ in shapes} == {1}


def test_a_hook_on_all_modules_gets_one_context_at_a_time(run):
    with torch.nn.modules.module.register_module_forward_hook(lambda module, given, output: None):
        _, shapes = run(40_000, language_model(), **SMALL)
    assert {rows for rows, _ in shapes} == {1}


def test_a_patch_that_leaves_no_trace_gets_one_context_at_a_time(run):
    _, shapes = run(40_000, language_model(), patch=lambda model: contextlib.nullcontext(), **SMALL)
    assert {rows for rows, _ in shapes} == {1}


def test_a_cpu_with_room_for_one_row_gets_no_batch(run, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(Footprint, "probing", lambda self, length, *_, **__: 1 if length <= 160 else 1e15)
    _, shapes = run(2048, save_language_model(tmp_path, "llama"), **SMALL)
    assert {rows for rows, _ in shapes} == {1}


def test_a_stock_model_whose_rows_are_mixed_fails_the_check(run, monkeypatch):
    forward = passes.forward

    def mixing(model, rows, *more, **options):
        return forward(model, [rows[0]] * len(rows), *more, **options)

    monkeypatch.setattr(passes, "forward", mixing)
    _, shapes = run(40_000, language_model(), **SMALL)
    assert [rows for rows, _ in shapes if rows > 1] == [2, 2]  # which are the check's
