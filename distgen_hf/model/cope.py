"""Contextual position encoding (arXiv 2405.18719)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .encoding import Encoding, register_encoding, scaled_logits, sum_from_right
from .frame import Frame
from .options import require

if TYPE_CHECKING:
    from .configuration_distgen import DistGenConfig


@register_encoding("cope")
class Cope(Encoding):
    """A key's position is a soft count of the keys that match the query, from it to the query (arXiv 2405.18719)."""

    causal_only, reads_positions = True, False

    @dataclass(frozen=True, kw_only=True)
    class Options:
        # The largest position, counted in the tokens that the gates let through, that has a learned vector of its own.
        # All larger ones share it.
        max_count: int = 63

        def __post_init__(self) -> None:
            require(self.max_count >= 1, "max_count", self.max_count, "at least 1")

    def __init__(self, config: "DistGenConfig") -> None:
        super().__init__(config)
        self.vectors = nn.Parameter(torch.zeros(config.num_hidden_layers, self.options.max_count + 1, config.head_size))

    def bias(self, query: Tensor, key: Tensor, frame: Frame) -> Tensor:
        counts = sum_from_right(scaled_logits(query, key).sigmoid() * frame.mask).clamp(max=self.options.max_count)
        at_whole_counts = query.float() @ self.vectors[frame.layer].float().T
        below = counts.long().clamp(0, self.options.max_count - 1)
        return at_whole_counts.gather(-1, below) + (counts - below) * at_whole_counts.diff().gather(-1, below)
