"""Mistake: the learned exponent is read with .item(), so it gets no gradient and stays at its initial value."""

import torch
from torch import Tensor, nn

from distgen_hf import Encoding, Frame, register_encoding


@register_encoding("learned_power")
class LearnedPower(Encoding):
    def __init__(self, config) -> None:
        super().__init__(config)
        self.log_scale = nn.Parameter(torch.tensor([-1.0]))
        self.exponent = nn.Parameter(torch.tensor([0.5]))

    def bias(self, query: Tensor, key: Tensor, frame: Frame) -> Tensor:
        distance = frame.offsets.abs().float() + 1
        return (-self.log_scale.exp() * distance.pow(self.exponent.item())).to(query.dtype)
