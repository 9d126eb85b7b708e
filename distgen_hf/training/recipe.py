"""The settings of the optimisation."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ..model.warm_up import onset_at


class Recipe(BaseModel):
    """An optimizer with a linear warm-up, a plateau, and a linear decay to zero."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    steps: int = Field(default=1500, ge=1, le=10**9)
    # The number of rows in one optimizer step, over all processes and accumulated passes.
    batch_size: int = Field(default=8, ge=1, le=2**20)
    # The optimizer that updates the weights. `soap` (arXiv 2409.11321) is AdamW in the eigenbasis of each matrix's
    # gradients, refreshed every 10 steps, with betas of 0.95 and 0.99. Vectors, and matrices with a side above 4,096,
    # get plain AdamW. It magnifies rounding, so another number of processes or threads acts as another seed would.
    optimizer: Literal["adamw", "soap"] = "adamw"
    learning_rate: float = Field(default=3e-3, gt=0)  # The learning rate between the warm-up and the decay.
    # The number of steps over which the learning rate rises linearly at the start.
    warmup_steps: int = Field(default=50, ge=0)
    # The share of the steps, at the end, over which the learning rate falls to zero.
    decay_fraction: float = Field(default=0.3, ge=0, le=1)
    weight_decay: float = Field(default=0.01, ge=0)  # The weight decay of the matrices. Biases and norms have none.
    # Gradients are clipped to this norm. With null they are not clipped.
    max_grad_norm: float | None = Field(default=1.0, gt=0)
    # The weight of a penalty that stops the encoding `forgetting` from forgetting unless the task needs it. Our studies
    # use 4e-4. With f as a gate's value, the penalty is the mean of log(1 - log(f) / 1e-5) over tokens and heads,
    # summed over every layer but the
    # first. The learning curve leaves it out.
    gate_penalty: float = Field(default=0.0, ge=0, exclude_if=lambda weight: not weight)
    # The standard deviation of noise on the attention logits in training, which gives a head a margin for longer gaps.
    # It is drawn for each row, head and key, in every layer but the first and those with a window, and comes in over
    # the second quarter of the steps. `stick_breaking` refuses it.
    attention_noise: float = Field(default=0.0, ge=0, le=100, exclude_if=lambda deviation: not deviation)
    # The weight of a penalty that sharpens attention. It is the mean entropy of a head's attention, summed over the
    # layers and measured on 24 tokens of a row, half of them scored ones. It comes in over the second quarter of the
    # steps, and the learning curve leaves it out.
    entropy_penalty: float = Field(default=0.0, ge=0, exclude_if=lambda weight: not weight)
    # The number of passes into which each process divides its rows of a step, to save memory.
    gradient_accumulation: int = Field(default=1, ge=1)
    # Whether each layer is computed twice, to save memory. A pretrained model gets this whenever it needs it.
    gradient_checkpointing: bool = Field(default=False, exclude_if=lambda on: not on)
    # The precision of training. `auto` is bf16 on a GPU that has it, for a pretrained model on such a CPU too, and
    # otherwise fp32. Tests never use autocast.
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    # Whether the model is compiled with `torch.compile`. With `auto` it is, if a run has 20,000 steps or more and there
    # is a C++ compiler.
    compile: bool | Literal["auto"] = "auto"
    # The number of steps between the checkpoints from which a stopped run continues.
    checkpoint_every: int = Field(default=500, ge=1)

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0. No scheduler holds state, so nothing can drift."""
        rising = (step + 1) / max(self.warmup_steps, 1)
        falling = (self.steps - step) / max(self.decay_fraction * self.steps, 1)
        return self.learning_rate * min(rising, 1.0) * min(falling, 1.0)

    def onset(self, step: int) -> float:
        """How much of `attention_noise` and `entropy_penalty` applies. They wait, since they hinder a first grasp
        of the task, and come in over the second quarter of the steps."""
        return onset_at(step, self.steps)
