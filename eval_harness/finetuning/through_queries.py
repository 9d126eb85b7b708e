"""Training with the gradient through the queries alone.

A context is prefilled as in inference, so none of its activations are kept. Its queries then branch off its cache, and
only their pass has a gradient. The model learns to read a context, and how it writes one changes only as a side effect.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from distgen_hf.training.loop import Training
from distgen_hf.training.sharding import average_unsharded_gradients
from distgen_hf.training.stock_attention import sharing_grouped_keys

from ..backends.local import passes
from ..backends.local.configs import limit_and_window
from ..backends.local.ways import choose_way
from ..text.rows import Context


class TrainingThroughQueries(Training):
    """The model is a `StockModel`, and `rows(indices)` gives contexts."""

    rows: Any
    calls_its_model_directly = True

    def accumulate_gradients(self, indices: range) -> None:
        rank, processes = self.accelerator.process_index, self.accelerator.num_processes
        contexts = self.rows(indices)
        scale = processes / sum(len(branch.answer) for context in contexts for branch in context.branches)
        self.model.eval()  # so dropout is off, and the cache is the one that inference has
        for turn in range(math.ceil(len(contexts) / processes)):
            place = turn * processes + rank
            is_spare = place >= len(contexts)  # a process that shares a model must take this pass all the same
            context = contexts[0 if is_spare else place]
            logits = self._answer_logits(context)
            targets = np.array([token for branch in context.branches for token in branch.answer])
            loss = F.cross_entropy(logits.float(), self._send(targets), reduction="sum")
            (loss * (0 if is_spare else scale)).backward()
            if not is_spare:
                self.curve.add(loss.detach(), logits.argmax(dim=-1)[None], _places(context)[None], targets[None])
        if self._is_replicated:
            average_unsharded_gradients(self._parameters)

    def _answer_logits(self, context: Context) -> Tensor:
        model, branch_off = self.model.model, self._branch_off
        with torch.no_grad(), self.autocast():
            cache = passes.prefill(model, context.ids)
        with self.autocast(), sharing_grouped_keys():  # in one block, autocast would reuse its casts without a gradient
            return torch.cat(list(branch_off(model, cache, context)))

    @functools.cached_property
    @torch.no_grad()
    def _branch_off(self) -> Callable[[Any, Any, Context], Any]:
        """The queries go side by side if a probe's would, which is checked against the model's own `generate`."""
        model, (context,) = self.model.model, self.rows(range(1))
        way = choose_way(model, context, limit_and_window(model.config)[1])
        return passes.all_side_by_side if isinstance(way.scorer, passes.Together) else passes.each_in_turn


def _places(context: Context) -> np.ndarray:
    """Number the answers' tokens with a gap after each answer, by which the learning curve tells them apart."""
    lengths = [len(branch.answer) for branch in context.branches]
    return np.arange(sum(lengths)) + np.repeat(np.arange(len(lengths)), lengths)
