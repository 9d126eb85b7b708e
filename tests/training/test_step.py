"""The loop, with its shortcuts, against the plainest loop that one could write."""

import copy
import os
import shutil

import pytest
import torch
from support import BUILT_IN, perturbed_model

from distgen_hf import get_task
from distgen_hf.training.checkpoint import CheckpointError
from distgen_hf.training.loop import Training
from distgen_hf.training.recipe import Recipe
from eval_harness.runtime.ranks import new_accelerator

TASK = get_task("full_copy", context_length=32, copy_length=2)


def rows(indices):
    return TASK.train_rows([1, 2, 9], indices)


def training(model, rows=rows, **recipe):
    recipe = Recipe(**{"steps": 6, "batch_size": 5, "warmup_steps": 2, "precision": "fp32"} | recipe)
    return Training(model, rows, recipe, seed=0, accelerator=new_accelerator())


def losses(run):
    run.run()
    return [point["loss"] for point in run.curve.points]


@pytest.mark.parametrize("encoding", BUILT_IN)
def test_losses_equal_a_plain_loop(encoding):
    fast = perturbed_model(encoding, encoding_options={"warm_up": False} if encoding == "latest" else {})
    plain = copy.deepcopy(fast)  # in eval mode, on eager attention and whole rows, it takes no shortcut
    plain.set_attn_implementation("eager")
    groups = [{"params": [p], "weight_decay": 0.01 * (p.ndim > 1)} for p in plain.parameters()]
    optimizer, expected = torch.optim.AdamW(groups, foreach=False), []
    for step, share in enumerate([0.5, 1, 1, 1, 1, 1 / 1.8]):
        batch = rows(range(5 * step, 5 * step + 5))
        loss = plain(torch.tensor(batch.input_ids), labels=torch.tensor(batch.labels)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = 3e-3 * share
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert losses(training(fast)) == pytest.approx(expected, abs=1e-4)


def test_bf16_stays_near_fp32():
    full, half = (losses(training(perturbed_model(), precision=precision)) for precision in ("fp32", "bf16"))
    assert half != full
    assert half == pytest.approx(full, abs=0.05)


@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="torch.compile needs a C++ compiler")
@pytest.mark.slow
def test_compiled_losses_equal_eager_ones():
    more = {"attention_noise": 2, "entropy_penalty": 0.1}
    plain, compiled = (losses(training(perturbed_model("rope", "skip"), compile=on, **more)) for on in (False, True))
    assert compiled == pytest.approx(plain, abs=1e-4)


def test_answers_of_many_lengths_are_compiled_in_one_shape(monkeypatch):
    shapes = []

    def watched(model, **_):
        def forward(ids, **inputs):
            shapes.append(inputs["logits_to_keep"].shape)
            return model(ids, **inputs)

        return forward

    def wider_at_the_end(indices):
        task = get_task("full_copy", context_length=32, copy_length=1 if indices.start < 15 else 6)
        return task.train_rows([1], indices)

    monkeypatch.setattr(torch, "compile", watched)
    monkeypatch.setattr("distgen_hf.training.loop.SAMPLED_BATCHES", 3)
    plain, compiled = (losses(training(perturbed_model(), wider_at_the_end, compile=on)) for on in (False, True))
    assert compiled == pytest.approx(plain, abs=1e-5)
    assert shapes == shapes[:1] * 3


@pytest.mark.parametrize(("positions", "optimizer"), [("skip", "adamw"), ("randomized", "adamw"), ("skip", "soap")])
def test_7_and_13_steps_equal_20_bit_for_bit(tmp_path, positions, optimizer):
    recipe, checkpoints = {"steps": 20, "optimizer": optimizer, "attention_noise": 2, "entropy_penalty": 0.1}, []
    whole = training(perturbed_model("t5", positions, dropout=0.1), checkpoint_every=7, **recipe)
    whole.run(save=checkpoints.append)
    (tmp_path / "saved").write_bytes(checkpoints[0])
    resumed = training(perturbed_model("t5", positions, dropout=0.1), **recipe)
    resumed.restore(tmp_path / "saved")
    assert resumed.step == 7
    resumed.run()
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    assert resumed.curve.points == whole.curve.points

    (tmp_path / "saved").write_bytes(checkpoints[0].replace(b'"format_version":"1"', b'"format_version":"2"'))
    with pytest.raises(CheckpointError, match="has format 2"):
        resumed.restore(tmp_path / "saved")


def test_the_gate_penalty_has_the_gradient_of_its_formula():
    model = perturbed_model("forgetting", num_hidden_layers=3)
    plain, batch = copy.deepcopy(model).double(), rows(range(5))
    output = plain(torch.tensor(batch.input_ids), labels=torch.tensor(batch.labels), output_hidden_states=True)
    objective = output.loss
    for layer in (1, 2):
        normed = plain.model.layers[layer].attention_norm(output.hidden_states[layer])
        gates = torch.sigmoid(plain.model.encoding.gates[layer](normed) + 2)
        objective = objective + 0.3 * torch.log(1 - gates.log() / 1e-5).mean()
    objective.backward()

    run, found = training(model, gate_penalty=0.3, gradient_accumulation=2, max_grad_norm=None, steps=1), []
    run.optimizer.register_step_pre_hook(lambda *_: found.extend(p.grad.double() for p in model.parameters()))
    assert losses(run) == pytest.approx([output.loss.item()], abs=1e-4)  # the curve shows the task's loss alone
    torch.testing.assert_close(found, [p.grad for p in plain.parameters()], atol=1e-5, rtol=1e-3)


def test_attention_noise_rises_over_the_second_quarter_and_spares_the_first_layer():
    model, given = perturbed_model("forgetting", num_hidden_layers=3), []
    model.register_forward_pre_hook(lambda _, __, inputs: given.append(inputs["attention_noise"]), with_kwargs=True)
    noisy = losses(training(model, attention_noise=4, steps=8))
    noise = torch.stack(given)
    assert not noise[:, :, 0].any()
    assert noise[:, :, 1:].flatten(1).std(dim=1).tolist() == pytest.approx([0, 0, 0, 2, 4, 4, 4, 4], rel=0.1)
    assert torch.corrcoef(noise[4:].flatten(1)).triu(1).abs().max() < 0.15  # drawn anew at each step

    quiet = losses(training(perturbed_model("forgetting", num_hidden_layers=3), steps=8))
    assert noisy[:3] == quiet[:3]
    assert noisy[3] != quiet[3]


def test_the_entropy_penalty_has_the_gradient_of_its_formula():
    model, batch, given, found = perturbed_model("rope"), rows(range(15, 20)), [], []
    plain = copy.deepcopy(model).double()
    model.register_forward_pre_hook(lambda _, __, inputs: given.append(inputs["watch"]), with_kwargs=True)
    run = training(model, entropy_penalty=0.3, gradient_accumulation=2, max_grad_norm=None, steps=8)
    run.optimizer.register_step_pre_hook(lambda *_: found.extend(p.grad.double() for p in model.parameters()))
    run.step = 3  # halfway through the onset
    run.take_step()

    watch, labels = torch.cat(given), torch.tensor(batch.labels)
    assert (labels.gather(1, watch[:, :12] + 1) >= 0).all()
    output = plain(torch.tensor(batch.input_ids), labels=labels, output_attentions=True)
    entropies = [
        torch.special.entr(weights[row, :, place, : place + 1]).sum(dim=1).mean()
        for weights in output.attentions
        for row, places in enumerate(watch)
        for place in places
    ]
    (output.loss + 0.15 * sum(entropies) / watch.numel()).backward()
    torch.testing.assert_close(found, [p.grad for p in plain.parameters()], atol=1e-5, rtol=1e-3)
