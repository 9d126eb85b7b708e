"""PaTH attention: positions by accumulated Householder transformations (arXiv 2505.16381)."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .encoding import Encoding, linear_in_fp32, register_encoding
from .frame import Frame

if TYPE_CHECKING:
    from .configuration_distgen import DistGenConfig

TAPS = 3  # of the causal convolution


@register_encoding("path")
class Householder(Encoding):
    """Each token between a key and the query reflects the key, in a direction of its own (arXiv 2505.16381).

    The logit is q_i' H_i ... H_{j+1} k_j, with H_t = I - beta_t w_t w_t'. Time grows with the cube of the context.
    """

    causal_only, reads_positions, pairs_keys = True, False, True

    def __init__(self, config: "DistGenConfig") -> None:
        super().__init__(config)
        layers, heads, size = config.num_hidden_layers, config.num_attention_heads, config.head_size
        self.projections = nn.ModuleList(nn.Linear(config.hidden_size, heads * (size + 1)) for _ in range(layers))
        self.taps = nn.Parameter((2 * torch.rand(layers, TAPS, heads, 1, size) - 1) / TAPS**0.5)

    def remember(self, hidden: Tensor, layer: int) -> Tensor:
        """w before its convolution, which needs the cached tokens too, and then beta."""
        projected = linear_in_fp32(self.projections[layer], hidden)
        projected = projected.unflatten(-1, (self.config.num_attention_heads, -1)).transpose(1, 2)
        return torch.cat([projected[..., :-1], 2 * projected[..., -1:].sigmoid()], dim=-1)

    def bias(self, query: Tensor, key: Tensor, frame: Frame) -> Tensor:
        """What the product adds to q.k: -tril(QW') (I + tril(BW', -1))^-1 tril(BK', -1), with B = diag(beta) W."""
        raw, beta = frame.real_state.split([key.shape[-1], 1], dim=-1)
        taps = self.taps[frame.layer].float()
        delayed = torch.stack([F.pad(raw, (0, 0, lag, 0))[:, :, : raw.shape[2]] for lag in range(TAPS)], dim=1)
        w = F.normalize(F.silu((delayed * taps).sum(dim=1)), dim=-1)
        b, along = beta * w, (query.float() * query.shape[-1] ** -0.5) @ w.mT * frame.mask
        solved = torch.linalg.solve_triangular(b @ w.mT, along, upper=False, left=False, unitriangular=True)
        return -solved @ (b @ key.float().mT).tril(-1)
