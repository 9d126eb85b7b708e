"""Functional interpolation for relative positions (arXiv 2310.04418)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .encoding import Encoding, register_encoding
from .frame import Frame
from .options import require

if TYPE_CHECKING:
    from .configuration_distgen import DistGenConfig


@register_encoding("fire")
class Fire(Encoding):
    """A learned function of the offset, on a log scale and relative to the query's position (arXiv 2310.04418).

    The bias is MLP(log(c (i - j) + 1) / log(c max(L, i) + 1)), with an MLP, a c and an L for each layer.
    """

    causal_only = True

    @dataclass(frozen=True, kw_only=True)
    class Options:
        width: int = 32  # The number of hidden units in the MLP that gives the bias.
        # The first value of the learned factor c, by which a distance is multiplied before its logarithm is taken.
        scale: float = 0.1
        # The first value of the learned length L. Distances are divided by the query's position, or by L while that is
        # larger.
        threshold: float = 512.0

        def __post_init__(self) -> None:
            for key, value in vars(self).items():
                require(value > 0, key, value, "above 0")

    def __init__(self, config: "DistGenConfig") -> None:
        super().__init__(config)
        layers, width = config.num_hidden_layers, self.options.width
        # The logarithms of factors on c and L, which so stay positive.
        self.scale, self.threshold = nn.Parameter(torch.zeros(layers)), nn.Parameter(torch.zeros(layers))
        # With the model's small weights and zero biases, the MLP would start as a nearly flat line.
        self.slopes, self.shifts = (nn.Parameter(2 * torch.rand(layers, width) - 1) for _ in range(2))
        self.output = nn.Parameter((2 * torch.rand(layers, width, config.num_attention_heads) - 1) / width**0.5)

    def bias(self, query: Tensor, key: Tensor, frame: Frame) -> Tensor:
        own = (self.scale, self.threshold, self.slopes, self.shifts, self.output)
        scale, threshold, slopes, shifts, output = (parameter[frame.layer].float() for parameter in own)
        c, least = self.options.scale * scale.exp(), self.options.threshold * threshold.exp()
        span = frame.query_positions.float().maximum(least)[..., None]
        ratio = (c * frame.offsets[:, 0].clamp(min=0)).log1p() / (c * span).log1p()
        return (torch.addcmul(shifts, ratio[..., None], slopes).relu() @ output).permute(0, 3, 1, 2)
