"""What the rest of training needs to know of a model that FSDP2 has sharded."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor


def is_sharded(model: nn.Module) -> bool:
    """All processes must then take every pass together."""
    return isinstance(unwrapped(model), FSDPModule)


def entry_of(model: nn.Module) -> Any:
    """Give the module to call. peft goes straight to its model's `forward`, past the hooks that gather the weights."""
    return unwrapped(model) if is_sharded(model) else model


def unwrapped(model: Any) -> Any:
    """Give the model inside a PeftModel."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def whole(tensor: Tensor) -> Tensor:
    """Gather a sharded tensor, which all processes must do together."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def sharded_like(tensor: Tensor, example: Tensor) -> Tensor:
    """Keep this process's share of a whole tensor. One of another shape, such as a count of steps, stays whole."""
    if not isinstance(example, DTensor) or tensor.shape != example.shape:
        return tensor
    return distribute_tensor(tensor.to(example.device), example.device_mesh, example.placements, src_data_rank=None)


def average_unsharded_gradients(weights: Iterable[Tensor]) -> None:
    """An adapter is small, so each process has all of it, and FSDP2 does not see its gradients."""
    gradients = [weight.grad for weight in weights if weight.grad is not None and not isinstance(weight, DTensor)]
    if gradients:
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / dist.get_world_size()
        dist.all_reduce(flat)
        for gradient, mean in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(mean.view_as(gradient))
