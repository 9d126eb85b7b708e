"""How a pretrained model's training step is divided so that it fits into memory. No division changes its result."""

import functools
import math
from dataclasses import dataclass

from distgen_hf.model.options import OptionError

from ..backends.local.memory import fewest_gpus, longest_that_fits
from ..runtime.hardware import Hardware, gigabytes
from .origin import open_origin
from .schema import RunSettings
from .tasks.choice import task_of


@dataclass(frozen=True)
class Division:
    passes: int  # of each process in a step
    rows: int  # in a pass
    checkpointing: bool
    shards: int
    needed: float  # bytes, on each device

    def __str__(self) -> str:
        passes = f"{self.passes} pass(es) of {self.rows} row(s)"
        checkpointing = ", with gradient checkpointing" if self.checkpointing else ""
        shards = f", sharded over {self.shards} processes" if self.shards > 1 else ""
        return f"{passes} a step{checkpointing}{shards}"


def count_shards(settings: RunSettings, hardware: Hardware) -> int:
    """Sharded processes must take equally many passes, which a teacher's answers of any length would not allow."""
    can_shard = open_origin(settings.model).checkpoint.can_shard and settings.train.loss != "distill"
    return hardware.processes if can_shard and settings.train.steps else 1


def divide(settings: RunSettings, hardware: Hardware) -> Division:
    """Give the fastest division that fits, or else the smallest. What the study itself asks for is the least."""
    train, length, shards = settings.train, task_of(settings).longest_row(), count_shards(settings, hardware)
    own_rows, fewest_rows = math.ceil(train.batch_size / hardware.processes), train.batch_size // hardware.processes
    if task_of(settings).trains_through_queries():  # one context at a time, of which only the cache is kept
        return Division(own_rows, 1, False, shards, _needed(settings, hardware, 1, length, False, shards))
    for checkpointing in dict.fromkeys([train.gradient_checkpointing, True]):
        for passes in range(train.gradient_accumulation, max(fewest_rows, train.gradient_accumulation) + 1):
            rows = math.ceil(own_rows / passes)
            needed = _needed(settings, hardware, rows, length, checkpointing, shards)
            division = Division(passes, rows, checkpointing, shards, needed)
            if hardware.fits(needed):
                return division
    return division


def require_room(settings: RunSettings, hardware: Hardware) -> None:
    division, length = divide(settings, hardware), task_of(settings).longest_row()
    if hardware.fits(division.needed):
        return
    needed = functools.partial(_needed, hardware=hardware, rows=division.rows, checkpointing=True)
    remedies = []
    frugal = settings.model | {"dtype": "bfloat16", "lora": settings.model["lora"] or 8}
    if hardware.fits(needed(settings.model_copy(update={"model": frugal}), length=length, shards=division.shards)):
        remedies.append(
            " ".join(f"model.{key}={value}" for key, value in frugal.items() if settings.model[key] != value)
        )
    if shorter := longest_that_fits(lambda n: needed(settings, length=n, shards=division.shards), length, hardware):
        remedies.append(f"train.context_length={shorter}")
    if gpus := fewest_gpus(lambda count: needed(settings, length=length, shards=count), hardware):
        remedies.append(f"a launch on {gpus} such GPUs")
    problem = f"training on rows of {length:,} tokens needs about {gigabytes(division.needed)} even in {division}"
    advice = f"It would work with {', or '.join(remedies)}" if remedies else "Use a smaller model"
    raise OptionError("model.pretrained", f"{problem}, and {hardware}. {advice}.")


def _needed(
    settings: RunSettings, hardware: Hardware, rows: int, length: int, checkpointing: bool, shards: int
) -> float:
    footprint = open_origin(settings.model).checkpoint.footprint
    if task_of(settings).trains_through_queries():
        given = {"rank": settings.model["lora"], "on_gpu": hardware.is_gpu, "shards": shards}
        return footprint.training_through_queries(length, settings.model["dtype"], **given)
    return footprint.training(
        rows,
        length,
        settings.model["dtype"],
        in_bf16=precision_of(settings, hardware) == "bf16",
        rank=settings.model["lora"],
        checkpointing=checkpointing,
        on_gpu=hardware.is_gpu,
        shards=shards,
    )


def precision_of(settings: RunSettings, hardware: Hardware) -> str:
    """A pretrained model's products are large enough for bfloat16 to repay on a CPU too."""
    if settings.train.precision != "auto":
        return settings.train.precision
    return "bf16" if hardware.has_bf16 else "fp32"
