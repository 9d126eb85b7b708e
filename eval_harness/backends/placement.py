"""Where a pretrained model's weights go. transformers places and shards them; this only chooses among its ways."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.distributed import DistributedConfig

from ..errors import UsageError
from ..runtime.hardware import USABLE, Hardware, gigabytes
from .footprint import PROCESS, Footprint

SHORTEST_CONTEXT = 256  # that is worth suggesting
MOST_GPUS = 64


@dataclass(frozen=True)
class Placement:
    needed: float  # bytes, on each device
    where: str
    fits: bool = True
    options: dict[str, Any] = field(default_factory=dict)  # of `from_pretrained`


def on_one_device(device: torch.device) -> dict[str, Any]:
    """A GPU's weights go straight there, so that the host never holds a copy for each process."""
    return {} if device.type == "cpu" else {"device_map": {"": device}}


def sharded_over(processes: int) -> dict[str, Any]:
    """With FSDP2. Each process reads only its own share of the weights."""
    return {"distributed_config": DistributedConfig(fsdp_size=processes)}


def place_for_probing(
    footprint: Footprint, length: int, dtype: str, hardware: Hardware, device: torch.device, *, can_shard: bool
) -> Placement:
    """Use one device if that is enough, since several take turns."""
    needed = functools.partial(footprint.probing, length, dtype, on_gpu=hardware.is_gpu)
    if hardware.fits(needed()):
        return Placement(needed(), "on one device", options=on_one_device(device))
    if hardware.processes > 1 and can_shard and hardware.fits(each := needed(shards=hardware.processes)):
        return Placement(each, f"on each of {hardware.processes} processes", options=sharded_over(hardware.processes))
    if hardware.processes == 1 and hardware.gpus > 1 and hardware.fits(each := needed(shards=hardware.gpus)):
        for_rows = needed() - footprint.weights(dtype) - PROCESS
        for_weights = int(USABLE * hardware.memory - for_rows)
        options = {"device_map": "auto", "max_memory": dict.fromkeys(range(hardware.gpus), for_weights)}
        return Placement(each, f"on each of {hardware.gpus} GPUs", options=options)
    return Placement(needed(), "on one device", fits=False)


def refusal_to_probe(
    name: str,
    footprint: Footprint,
    length: int,
    dtype: str,
    hardware: Hardware,
    *,
    dtype_flag: str = "--dtype bfloat16",
) -> UsageError:
    needed = functools.partial(footprint.probing, on_gpu=hardware.is_gpu)
    remedies = []
    if dtype == "float32" and hardware.fits(needed(length, "bfloat16")):
        remedies.append(dtype_flag)
    if shorter := longest_that_fits(lambda tokens: needed(tokens, dtype), length, hardware):
        remedies.append(f"--context-length {shorter}")
    if gpus := fewest_gpus(lambda count: needed(length, dtype, shards=count), hardware):
        remedies.append(f"{gpus} such GPUs")
    problem = f"{name} needs about {gigabytes(needed(length, dtype))} for rows of {length:,} tokens in {dtype}"
    advice = f"It would work with {', or '.join(remedies)}" if remedies else "Probe it on a server, with --endpoint"
    return UsageError(f"{problem}, and {hardware}. {advice}.")


def longest_that_fits(needed: Callable[[int], float], length: int, hardware: Hardware) -> int | None:
    halved = (length >> times for times in range(1, (length // SHORTEST_CONTEXT).bit_length()))
    return next((tokens for tokens in halved if hardware.fits(needed(tokens))), None)


def fewest_gpus(needed: Callable[[int], float], hardware: Hardware) -> int | None:
    counts = range(2, MOST_GPUS + 1) if hardware.is_gpu else ()
    return next((count for count in counts if hardware.fits(needed(count))), None)
