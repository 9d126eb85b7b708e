"""The training steps of five seeds as one stacked model, beside the same steps one seed at a time.

Both take the same rows, and the script prints how far their weights then differ. Neither clips its gradients.
"""

import argparse
import copy
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from common import interleaved, machine
from torch import Tensor

from distgen_hf import DistGenConfig, DistGenForCausalLM, get_task
from distgen_hf.model import encoding
from distgen_hf.model.cpu_attention import AttentionByProducts
from distgen_hf.training.cpu import fast_cpu
from eval_harness.startup import tune_process

SEEDS = 5


class StackedAttention(torch.autograd.Function):
    """Under `vmap`, the seeds become more rows for the usual attention of a CPU."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: Any, *inputs: Any) -> tuple[Tensor, int]:
        """A bias that is the same for all seeds has no dimension of theirs."""
        given = zip(inputs, dims, strict=True)
        as_rows = (each if dim is None else each.movedim(dim, 0).flatten(0, 1) for each, dim in given)
        return AttentionByProducts.apply(*as_rows).unflatten(0, (SEEDS, -1)), 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--context", type=int, default=256)
    options = parser.parse_args()
    tune_process()
    torch.set_num_threads(1)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    rows = get_task("full_copy", context_length=options.context).train_rows(range(6, 13), range(SEEDS * options.batch))
    arrays = rows.input_ids, *rows.targets()
    batches = [torch.from_numpy(each).to(device).unflatten(0, (SEEDS, -1)) for each in arrays]
    models = [DistGenForCausalLM(DistGenConfig()).to(device).train() for _ in range(SEEDS)]
    stacked, _ = torch.func.stack_module_state(models)
    shell = copy.deepcopy(models[0])
    optimizers = [torch.optim.AdamW(model.parameters(), fused=True) for model in models]
    stacked_optimizer = torch.optim.AdamW(stacked.values(), fused=True)

    def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def one_at_a_time() -> None:
        for model, optimizer, ids, scored, targets in zip(models, optimizers, *batches, strict=True):
            loss_of(model(ids, logits_to_keep=scored).logits, targets).backward()
            optimizer.step()
            optimizer.zero_grad()

    def logits_with(weights: dict[str, Tensor], ids: Tensor, scored: Tensor) -> Tensor:
        return torch.func.functional_call(shell, weights, (ids,), {"logits_to_keep": scored}).logits

    def together() -> None:
        ids, scored, targets = batches
        # Under `vmap` no tensor says that it needs a gradient, by which a model knows that it is being trained.
        by_products = {"AttentionByProducts": StackedAttention, "_trains_by_products": lambda *_: device.type == "cpu"}
        with mock.patch.multiple(encoding, **by_products):
            logits = torch.vmap(logits_with)(stacked, ids, scored)
        torch.stack(list(map(loss_of, logits, targets))).sum().backward()
        stacked_optimizer.step()
        stacked_optimizer.zero_grad()

    with fast_cpu(device):
        apart, as_one = interleaved({"apart": one_at_a_time, "stacked": together}, 8, 1).values()
    gap = max(float((weight - stacked[name][0]).abs().mean().detach()) for name, weight in models[0].named_parameters())
    print(f"{machine(device)}; {SEEDS} seeds, each with {options.batch} rows of {options.context}")
    print(f"one at a time {apart * 1e3:.0f} ms, stacked {as_one * 1e3:.0f} ms: {apart / as_one:.2f}x")
    print(f"the weights of a tensor differ by at most {gap:.1e} on average")


if __name__ == "__main__":
    main()
