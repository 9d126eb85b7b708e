"""The settings of the optimisation."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ..model.warm_up import onset_at


class Recipe(BaseModel):
    """An optimizer with a linear warm-up, a plateau, and a linear decay to zero."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    steps: int = Field(default=1500, ge=1, le=10**9)
    batch_size: int = Field(default=8, ge=1, le=2**20)  # rows a step, over all processes and accumulated passes
    # `soap` (arXiv 2409.11321) is AdamW in the eigenbasis of each matrix's gradients, refreshed every 10 steps, with
    # betas of 0.95 and 0.99. Vectors, and matrices with a side above 4,096, get plain AdamW. It magnifies rounding, so
    # another number of processes or threads acts as another seed would.
    optimizer: Literal["adamw", "soap"] = "adamw"
    learning_rate: float = Field(default=3e-3, gt=0)  # at its peak
    warmup_steps: int = Field(default=50, ge=0)  # over which the rate rises linearly
    decay_fraction: float = Field(default=0.3, ge=0, le=1)  # the last share of the steps, when the rate falls to zero
    weight_decay: float = Field(default=0.01, ge=0)  # of matrices only
    max_grad_norm: float | None = Field(default=1.0, gt=0)  # null turns clipping off
    # For `forgetting`: the weight of the mean of log(1 - log f / 1e-5), summed over every layer but the first. A gate
    # then stays open unless the task needs it shut. The learning curve leaves it out.
    gate_penalty: float = Field(default=0.0, ge=0, exclude_if=lambda weight: not weight)
    # The deviation of a normal draw for each row, head and key that is added to the logits in training, in every layer
    # but the first and those with a window. A head that finds its source through the noise has a margin for a longer
    # gap. It comes in over the second quarter of the steps. `stick_breaking` refuses it.
    attention_noise: float = Field(default=0.0, ge=0, le=100, exclude_if=lambda deviation: not deviation)
    # The weight of the mean entropy of a head's attention, summed over the layers and measured on 24 tokens of a row,
    # half of them scored ones. It comes in as the noise does, and the learning curve leaves it out.
    entropy_penalty: float = Field(default=0.0, ge=0, exclude_if=lambda weight: not weight)
    gradient_accumulation: int = Field(default=1, ge=1)  # passes that each process divides its rows into
    # Saves memory by computing each layer twice. A pretrained model gets it whenever it needs it.
    gradient_checkpointing: bool = Field(default=False, exclude_if=lambda on: not on)
    # `auto` is bf16 on a GPU that has it, and for a pretrained model on such a CPU too. Tests never use autocast.
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool | Literal["auto"] = "auto"  # `auto` uses `torch.compile` from 20,000 steps, given a C++ compiler
    checkpoint_every: int = Field(default=500, ge=1)  # steps

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0. No scheduler holds state, so nothing can drift."""
        rising = (step + 1) / max(self.warmup_steps, 1)
        falling = (self.steps - step) / max(self.decay_fraction * self.steps, 1)
        return self.learning_rate * min(rising, 1.0) * min(falling, 1.0)

    def onset(self, step: int) -> float:
        """How much of `attention_noise` and `entropy_penalty` applies. They wait, since they hinder a first grasp
        of the task, and come in over the second quarter of the steps."""
        return onset_at(step, self.steps)
