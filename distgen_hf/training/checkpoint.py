"""A run's state between steps, as one safetensors file. Data and randomness follow from the step's number."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from .sharding import sharded_like, whole

FORMAT_VERSION = 1


class CheckpointError(ValueError):
    """A checkpoint that cannot be continued from."""


class DamagedCheckpoint(CheckpointError):
    """One that is not as it was written."""


def _trained(model: nn.Module) -> dict[str, torch.Tensor]:
    """All that training can change. A tied weight counts once."""
    parameters = {name for name, _ in model.named_parameters(remove_duplicate=False)}
    learning = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    return {name: value for name, value in model.state_dict().items() if name in learning or name not in parameters}


def gather(model: nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors of a checkpoint, each of them whole."""
    yield from ((f"model/{name}", whole(value)) for name, value in _trained(model).items())
    for number, state in optimizer.state_dict()["state"].items():
        yield from ((f"optimizer/{number}/{name}", whole(value)) for name, value in state.items())


def dump(tensors: dict[str, torch.Tensor], progress: dict[str, Any]) -> bytes:
    metadata = {"format_version": str(FORMAT_VERSION), "progress": json.dumps(progress)}
    return safetensors.torch.save(tensors, metadata | {"sha256": _checksum(tensors, metadata["progress"])})


def restore(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """Load the weights and the optimizer's state, and return the `progress` that was stored with them."""
    damaged = DamagedCheckpoint(f"{path} is damaged. Delete it to start this run again.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise damaged from None
    if (version := int(metadata["format_version"])) > FORMAT_VERSION:
        raise CheckpointError(f"{path} has format {version}; this release reads up to {FORMAT_VERSION}. Upgrade it.")
    if not _is_whole(tensors, metadata):
        raise damaged

    weights, states = {}, dict[int, dict[str, torch.Tensor]]()
    for name, value in tensors.items():
        owner, _, rest = name.partition("/")
        if owner == "model":
            weights[rest] = value
        else:
            number, _, key = rest.partition("/")
            states.setdefault(int(number), {})[key] = value
    trained = _trained(model)
    if unshared := trained.keys() ^ weights.keys():
        problem = f"{path} is of another model: only one of the two has {min(unshared)}"
        raise CheckpointError(f"{problem}. Delete it to start this run again.")
    model.load_state_dict({name: sharded_like(value, trained[name]) for name, value in weights.items()}, strict=False)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for number, state in states.items():
        state |= {key: sharded_like(value, parameters[number]) for key, value in state.items()}
    optimizer.load_state_dict({"state": states, "param_groups": optimizer.state_dict()["param_groups"]})
    return json.loads(metadata["progress"])


def _is_whole(tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> bool:
    if "sha256" in metadata:
        return metadata["sha256"] == _checksum(tensors, metadata["progress"])
    # Without a checksum: the file ends in one of the optimizer's step counts, which a lost tail sets to zero.
    counts = [value for name, value in tensors.items() if name.startswith("optimizer/") and name.endswith("/step")]
    return json.loads(metadata["progress"])["step"] < 2 or all(count > 0 for count in counts)


def _checksum(tensors: dict[str, torch.Tensor], progress: str) -> str:
    digest = hashlib.sha256(progress.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
