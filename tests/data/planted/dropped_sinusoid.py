"""Mistake: dropout is called without training=self.training, so position features are dropped in evaluation too."""

import torch
from torch import Tensor
from torch.nn import functional

from distgen_hf import Encoding, register_encoding


@register_encoding("dropped_sinusoid")
class DroppedSinusoid(Encoding):
    def embed(self, hidden: Tensor, positions: Tensor) -> Tensor:
        size = hidden.shape[-1]
        frequencies = 10000.0 ** (-torch.arange(0, size, 2, device=hidden.device) / size)
        angles = positions[..., None] * frequencies
        features = torch.cat([angles.sin(), angles.cos()], dim=-1).to(hidden.dtype)
        return hidden + functional.dropout(features, p=0.1) * size**-0.5
