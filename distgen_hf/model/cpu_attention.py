"""Attention for training on a CPU, whose fused kernel is slow on short rows and has no gradient for a bias."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

BLOCK = 64  # queries. Each block skips the keys after it, and stays in the processor's cache


class AttentionByProducts(torch.autograd.Function):
    """softmax(q k' + bias) v. The queries are scaled already, and the bias holds the mask.

    With `is_square`, the queries are all the keys, and none sees a later one. Autograd would fill a tensor of the whole
    size for each block's slice, so the backward pass is written out.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, is_square: bool) -> Tensor:
        weights, outputs = [], []
        for queries, keys, q, k, v in _blocks(query, key, value, is_square):
            logits = (q @ k.mT).add_(bias[..., queries, keys])
            weights.append(torch.softmax(logits, dim=-1, out=logits))
            outputs.append(weights[-1] @ v)
        output = torch.cat(outputs, dim=2)
        ctx.is_square = is_square
        ctx.save_for_backward(query, key, value, bias, output, *weights)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, bias, output, *saved = ctx.saved_tensors
        d_query, d_key, d_value = torch.empty_like(query), torch.zeros_like(key), torch.zeros_like(value)
        d_bias = torch.zeros_like(bias) if ctx.needs_input_grad[3] else None
        mean = (gradients[0] * output).sum(dim=-1, keepdim=True)  # of the weights' gradients, under the weights
        for (queries, keys, q, k, v), weights in zip(_blocks(query, key, value, ctx.is_square), saved, strict=True):
            d_output = gradients[0][:, :, queries].contiguous()
            d_logits = (d_output @ v.mT).sub_(mean[:, :, queries]).mul_(weights)
            d_query[:, :, queries] = d_logits @ k
            d_key[:, :, keys].add_(d_logits.mT @ q)
            d_value[:, :, keys].add_(weights.mT @ d_output)
            if d_bias is not None:
                d_bias[..., queries, keys] = d_logits.sum_to_size(bias[..., queries, keys].shape)
        return d_query, d_key, d_value, d_bias, None


def _blocks(
    query: Tensor, key: Tensor, value: Tensor, is_square: bool
) -> Iterator[tuple[slice, slice, Tensor, Tensor, Tensor]]:
    """Yield where each block lies, and its tensors. A product of slices would be taken one head at a time."""
    size = BLOCK if is_square else query.shape[2]
    for start in range(0, query.shape[2], size):
        queries, keys = slice(start, start + size), slice(start + size if is_square else None)
        parts = query[:, :, queries], key[:, :, keys], value[:, :, keys]
        yield queries, keys, parts[0].contiguous(), parts[1].contiguous(), parts[2].contiguous()
