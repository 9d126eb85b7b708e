"""`distgen tune --dry-run`: the memory that each step would need, worked out without loading any weights."""

from typing import Any

from ..runs.division import divide, precision_of
from ..runtime.hardware import gigabytes, hardware
from .tune import plan_tuning


def estimate_tuning(model: str, overrides: list[str] | None, **options: Any) -> list[str]:
    """Give a sentence for each step. The arguments are those of `plan_tuning`."""
    _, (task, *_) = plan_tuning(model, overrides, **options)
    settings, here = task.settings, hardware()
    dtype, length = settings.model["dtype"], settings.task["context_length"]
    probing = task.placement()
    division = divide(settings, here)
    return [
        f"The weights are in {dtype}, and {here}.",
        f"Probing rows of {length:,} tokens needs about {gigabytes(probing.needed)} {probing.where}.",
        f"Training on rows of {task.longest_row():,} tokens needs about {gigabytes(division.needed)}, "
        f"in {precision_of(settings, here)} and in {division}.",
    ]
