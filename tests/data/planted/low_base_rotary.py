"""Mistake: the rotation pairs channel i with i + half, but the angles are laid out for adjacent pairs, so it is no
rotation and the logits depend on absolute position."""

import torch
from torch import Tensor

from distgen_hf import Encoding, Frame, register_encoding


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    size = x.shape[-1]
    frequencies = 500.0 ** (-torch.arange(0, size, 2, device=x.device) / size)
    angles = (positions[:, None, :, None] * frequencies).repeat_interleave(2, dim=-1)
    first, second = x.chunk(2, dim=-1)
    return (x * angles.cos() + torch.cat([-second, first], dim=-1) * angles.sin()).to(x.dtype)


@register_encoding("low_base_rotary")
class LowBaseRotary(Encoding):
    def transform(self, query: Tensor, key: Tensor, frame: Frame) -> tuple[Tensor, Tensor]:
        return rotate(query, frame.query_positions), rotate(key, frame.key_positions)
