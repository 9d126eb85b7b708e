"""Scalable softmax (arXiv 2501.19399)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from .encoding import register_encoding
from .frame import Frame
from .options import require
from .rope import Rope

if TYPE_CHECKING:
    from .configuration_distgen import DistGenConfig


@register_encoding("scalable_softmax", aliases=["ssmax"])
class ScalableSoftmax(Rope):
    """RoPE whose logits are multiplied by s log n, where the query sees n keys (arXiv 2501.19399).

    Attention then stays as sharp among many keys as among few. Each layer and head learns its own s.
    """

    causal_only = True

    @dataclass(frozen=True, kw_only=True)
    class Options(Rope.Options):
        # The first value of the factor s. Each attention logit is multiplied by s times the logarithm of the number of
        # keys that its query sees.
        scale: float = 1.0
        # Whether the factor s on the attention logits is trained. If not, it adds no weight to the model, so a
        # trained `rope` model can be tested with this encoding.
        learned: bool = True

        def __post_init__(self) -> None:
            super().__post_init__()
            require(self.scale > 0, "scale", self.scale, "above 0")

    def __init__(self, config: "DistGenConfig") -> None:
        super().__init__(config)
        if self.options.learned:
            self.scales = nn.Parameter(
                torch.full((config.num_hidden_layers, config.num_attention_heads), self.options.scale)
            )

    def transform(self, query: Tensor, key: Tensor, frame: Frame) -> tuple[Tensor, Tensor]:
        query, key = super().transform(query, key, frame)
        scale = self.scales[frame.layer, :, None, None].float() if self.options.learned else self.options.scale
        return query * scale * _keys_seen(frame).float().log()[:, None, :, None], key


def _keys_seen(frame: Frame) -> Tensor:
    """Count the keys that each query sees, as (batch, queries), without a mask. A padding token counts itself."""
    if frame.real_keys is None:
        counts = frame.query_index + 1
    else:
        counts = frame.real_keys.cumsum(dim=1).take_along_dim(frame.query_index, dim=1)
    return counts.clamp(1, frame.window or None)
