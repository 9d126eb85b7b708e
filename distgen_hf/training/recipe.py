"""The settings of the optimisation."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Recipe(BaseModel):
    """An optimizer with a linear warm-up, a plateau, and a linear decay to zero."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    steps: int = Field(default=1500, ge=1, le=10**9)
    batch_size: int = Field(default=8, ge=1, le=2**20)  # rows a step, over all processes and accumulated passes
    optimizer: Literal["adamw", "soap"] = "adamw"
    learning_rate: float = Field(default=3e-3, gt=0)
    warmup_steps: int = Field(default=50, ge=0)
    decay_fraction: float = Field(default=0.3, ge=0, le=1)  # of the steps, at the end
    weight_decay: float = Field(default=0.01, ge=0)  # of matrices only
    max_grad_norm: float | None = Field(default=1.0, gt=0)
    gate_penalty: float = Field(default=0.0, ge=0, exclude_if=lambda weight: not weight)  # for an encoding with gates
    attention_noise: float = Field(default=0.0, ge=0, le=100, exclude_if=lambda deviation: not deviation)
    entropy_penalty: float = Field(default=0.0, ge=0, exclude_if=lambda weight: not weight)
    gradient_accumulation: int = Field(default=1, ge=1)  # passes that each process divides its rows into
    gradient_checkpointing: bool = Field(default=False, exclude_if=lambda on: not on)
    precision: Literal["auto", "fp32", "bf16"] = "auto"  # auto: bf16 on a GPU that has it
    compile: bool | Literal["auto"] = "auto"
    checkpoint_every: int = Field(default=500, ge=1)

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0. No scheduler holds state, so nothing can drift."""
        rising = (step + 1) / max(self.warmup_steps, 1)
        falling = (self.steps - step) / max(self.decay_fraction * self.steps, 1)
        return self.learning_rate * min(rising, 1.0) * min(falling, 1.0)

    def onset(self, step: int) -> float:
        """How much of `attention_noise` and `entropy_penalty` applies. They wait, since they hinder a first grasp
        of the task, and come in over the second quarter of the steps."""
        return min(max(4 * step / self.steps - 1, 0.0), 1.0)
