"""Threshold relative attention (arXiv 2503.23174)."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .encoding import Encoding, linear_in_fp32, register_encoding, scaled_logits, sum_from_right
from .frame import Frame

if TYPE_CHECKING:
    from .configuration_distgen import DistGenConfig


@register_encoding("threshold", aliases=["tra"])
class ThresholdRelative(Encoding):
    """Keeps only the keys with a positive logit, and counts distance in kept keys (arXiv 2503.23174).

    With s the product of RMS-normalised q and k, key j's logit is s_ij + D_ij log sigmoid(w.x_i + b), where D_ij counts
    the kept keys from j to i. A query that keeps no key gives zero.
    """

    causal_only, reads_positions, attend_adds_noise = True, False, True

    def __init__(self, config: "DistGenConfig") -> None:
        super().__init__(config)
        self.gates = nn.ModuleList(
            nn.Linear(config.hidden_size, config.num_attention_heads) for _ in range(config.num_hidden_layers)
        )

    def remember(self, hidden: Tensor, layer: int) -> Tensor:
        return F.logsigmoid(linear_in_fp32(self.gates[layer], hidden)).mT[..., None]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, frame: Frame) -> tuple[Tensor, Tensor | None]:
        with torch.autocast(query.device.type, enabled=False):
            scores = scaled_logits(*(F.rms_norm(heads.float(), heads.shape[-1:], eps=1e-6) for heads in (query, key)))
            if frame.noise is not None:
                scores = scores + frame.noise[:, :, None]
            kept = (scores > 0) & frame.mask
            log_gates = frame.real_state.take_along_dim(frame.query_index[:, None, :, None], dim=2)
            logits = scores + sum_from_right(kept.float()) * log_gates
            # A finite minimum keeps the softmax of a query without keys from being NaN.
            weights = logits.masked_fill(~kept, torch.finfo(logits.dtype).min).softmax(dim=-1) * kept
            weights = weights.to(value.dtype)
            return weights @ value, weights if frame.eager else None
