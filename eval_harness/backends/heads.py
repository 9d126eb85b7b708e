"""Reading the attention of a transformers model's heads, by standing in for its sdpa."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from distgen_hf.training.stock_attention import in_place_of_sdpa

from ..errors import UsageError
from ..text.rows import Branch, Context
from . import passes


@torch.inference_mode()
def answer_attention(
    model: Any, context: Context, branches: Sequence[Branch]
) -> Iterator[tuple[Branch, list[int], np.ndarray]]:
    """Yield each branch, the layers that have attention, and their mean weights at the places that predict the answer.

    The weights are (layers, heads, keys). Only those few rows are computed, so memory is linear in the row's length.
    """
    sdpa = ALL_ATTENTION_FUNCTIONS["sdpa"]
    weights: dict[int, Tensor] = {}
    rows = 0

    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
        weights[module.layer_idx] = _last_rows(query[0], key[0], mask, rows, options.get("scaling"))
        return sdpa(module, query, key, value, mask, **options)

    for (branch,), forward in passes.in_turn(model, context, sorted(branches, key=lambda branch: branch.cut)):
        rows, keys = len(branch.answer), branch.answer_start + len(branch.answer) - 1
        with in_place_of_sdpa(attend):
            forward([branch])
        if len({len(each) for each in weights.values()}) != 1:
            raise UsageError("--heads needs sdpa attention, with equally many heads in each layer. Leave it out.")
        # A layer with a sliding window keeps only its latest keys.
        padded = [torch.nn.functional.pad(each, (keys - each.shape[-1], 0)) for each in weights.values()]
        yield branch, list(weights), torch.stack(padded).numpy()


def _last_rows(query: Tensor, key: Tensor, mask: Tensor | None, rows: int, scaling: float | None) -> Tensor:
    """`query` and `key` are (heads, tokens, width). Several query heads may share a key head."""
    heads, _, width = query.shape
    grouped = query[:, -rows:].float().reshape(len(key), -1, width)
    logits = (grouped @ key.float().mT).reshape(heads, rows, -1) * (scaling or width**-0.5)
    if mask is None:
        visible = torch.ones_like(logits[0], dtype=torch.bool).tril(logits.shape[-1] - rows)
    else:
        visible = mask[0, :, -rows:] if mask.dtype == torch.bool else mask[0, :, -rows:] == 0
    return logits.masked_fill(~visible, -math.inf).softmax(dim=-1).mean(dim=1).cpu()
