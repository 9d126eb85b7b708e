"""The learning curve, gathered without making the device wait at every step."""

import math
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from ..tasks.task import IGNORED

_MEANS = ("loss", "exact_match")


class Diverged(ArithmeticError):
    """The loss is no longer a number."""


class Curve:
    """Loss and exact match on the training rows, averaged between points.

    Each batch is scored before the model learns from it, so on generated rows this is a test score in the band.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self.points: list[dict[str, Any]] = []
        self.totals = [0.0] * 4  # since the last point: loss, tokens, answers right, answers
        self._accelerator = accelerator
        self._pending: list[tuple[Tensor, Tensor, np.ndarray, np.ndarray]] = []

    def add(self, loss_sum: Tensor, guesses: Tensor, index: np.ndarray, targets: np.ndarray) -> None:
        self._pending.append((loss_sum, guesses, index, targets))

    def settle(self, step: int) -> None:
        """Fold the pending batches of all processes into the totals."""
        local = np.zeros(4)
        for loss_sum, guesses, index, targets in self._pending:
            scored = targets != IGNORED
            right = (guesses.cpu().numpy() == targets)[scored]
            opens_answer = (np.diff(index, axis=1, prepend=-2) != 1)[scored]
            answers = np.logical_and.reduceat(right, np.flatnonzero(opens_answer))
            local += (loss_sum.item(), len(right), answers.sum(), len(answers))
        self._pending.clear()
        if self._accelerator.num_processes > 1:
            local = self._accelerator.reduce(torch.from_numpy(local).to(self._accelerator.device), "sum").cpu().numpy()
        self.totals = (self.totals + local).tolist()
        if not math.isfinite(self.totals[0]):
            raise Diverged(f"diverged: the loss is {self.totals[0]} by step {step}. Try a lower train.learning_rate.")

    def mark(self, step: int) -> dict[str, Any]:
        """End the current stretch with a point."""
        self.settle(step)
        loss, tokens, right, answers = self.totals
        means = {"loss": loss / tokens, "exact_match": right / answers} if tokens else dict.fromkeys(_MEANS, math.nan)
        self.points.append({"step": step, **means})
        self.totals = [0.0] * 4
        return self.points[-1]
