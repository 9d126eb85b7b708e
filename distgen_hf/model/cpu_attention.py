"""Attention for training on a CPU, whose fused kernel is slow on short rows and has no gradient for a bias."""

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
        size = BLOCK if is_square else query.shape[2]
        ctx.spans, kept, outputs = [], [], []
        for start in range(0, query.shape[2], size):
            queries, keys = slice(start, start + size), slice(start + size if is_square else None)
            q, k, v = query[:, :, queries].contiguous(), key[:, :, keys].contiguous(), value[:, :, keys].contiguous()
            logits = (q @ k.mT).add_(bias[..., queries, keys])
            weights = torch.softmax(logits, dim=-1, out=logits)
            outputs.append(weights @ v)
            ctx.spans.append((queries, keys))
            kept += [q, k, v, weights, outputs[-1]]
        ctx.save_for_backward(query, key, value, bias, *kept)
        return torch.cat(outputs, dim=2)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, bias, *kept = ctx.saved_tensors
        d_query, d_key, d_value = torch.empty_like(query), torch.zeros_like(key), torch.zeros_like(value)
        d_bias = torch.zeros_like(bias) if ctx.needs_input_grad[3] else None
        for number, (queries, keys) in enumerate(ctx.spans):
            q, k, v, weights, output = kept[5 * number : 5 * number + 5]
            d_output = gradients[0][:, :, queries].contiguous()
            mean = (d_output * output).sum(dim=-1, keepdim=True)  # of the weights' gradients, under the weights
            d_logits = (d_output @ v.mT).sub_(mean).mul_(weights)
            d_query[:, :, queries] = d_logits @ k
            d_key[:, :, keys].add_(d_logits.mT @ q)
            d_value[:, :, keys].add_(weights.mT @ d_output)
            if d_bias is not None:
                d_bias[..., queries, keys] = d_logits.sum_to_size(bias[..., queries, keys].shape)
        return d_query, d_key, d_value, d_bias, None
