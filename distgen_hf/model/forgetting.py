"""Forgetting attention (arXiv 2503.02130)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .encoding import Encoding, fused_attention, linear_in_fp32, register_encoding
from .frame import Frame

if TYPE_CHECKING:
    from .configuration_distgen import DistGenConfig

FUSED_KEYS = 1024  # beyond, a running total can be so large that fp32 rounds away the logit beside it
BLOCK = 512  # the most queries that share one origin of the totals, in longer rows
WITHOUT_FLOAT64 = ("mps",)  # devices
FREE_RATE = 1e-5  # of forgetting per token, below which the gate penalty vanishes


@register_encoding("forgetting")
class Forgetting(Encoding):
    """Each token has a learned gate, which fades all keys before it (arXiv 2503.02130).

    With f_t = sigmoid(w.x_t + b) for each head, key j's logit gets log f_{j+1} + ... + log f_i.
    """

    causal_only, reads_positions, attend_adds_noise = True, False, True

    @dataclass(frozen=True, kw_only=True)
    class Options:
        gate_bias: float = 2.0  # The bias of the forget gates at the start of training. A larger one forgets less.

    def __init__(self, config: "DistGenConfig") -> None:
        super().__init__(config)
        self.gates = nn.ModuleList(
            nn.Linear(config.hidden_size, config.num_attention_heads) for _ in range(config.num_hidden_layers)
        )

    def remember(self, hidden: Tensor, layer: int) -> Tensor:
        return F.logsigmoid(linear_in_fp32(self.gates[layer], hidden) + self.options.gate_bias).mT[..., None]

    def gate_penalty(self, states: Sequence[Tensor | None]) -> Tensor:
        """A gate that leaks a little at every token erases a source a thousand tokens on, and no band shows it.

        The logarithm pushes as hard on a slow leak as on a fast one, and makes it cheap to shut a gate at a few tokens.
        The first layer is spared, since its fading attention is how the model tells the order of nearby tokens.
        """
        own = [state for state in states[1:] if state is not None]
        log_gates = torch.stack(own)  # (layers, rows, heads, tokens, 1)
        return log_gates.div(-FREE_RATE).log1p().mean(dim=(2, 3, 4)).sum(dim=0)

    def bias(self, query: Tensor, key: Tensor, frame: Frame) -> Tensor:
        totals = _running_totals(frame)
        return (totals.take_along_dim(frame.query_index[:, None, :, None], dim=2) - totals.mT).float()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, frame: Frame) -> tuple[Tensor, Tensor | None]:
        """The query's own total is the same for all keys, so a softmax ignores it. What remains is a number for
        each key, which fits the fused kernel as one more channel."""
        count, is_long = query.shape[2], key.shape[2] > FUSED_KEYS
        if frame.eager or (is_long and not (frame.last_queries and count <= BLOCK)):
            return super().attend(query, key, value, frame)
        totals = _running_totals(frame)
        if frame.noise is not None:
            totals = totals - frame.noise[..., None]
        if is_long:  # counted from the block's start, the totals that matter stay small
            totals = totals - totals[:, :, -count, None]
        return _fused(query, key, value, totals, frame), None


def _fused(query: Tensor, key: Tensor, value: Tensor, totals: Tensor, frame: Frame) -> Tensor:
    size = query.shape[-1]
    spare = 4 - size % 4  # kernels want a multiple of 4
    with torch.autocast(query.device.type, enabled=False):
        query = F.pad(query.float() * size**-0.5, (0, spare), value=1.0)
        key = torch.cat([key.float(), F.pad(-totals.float(), (0, spare - 1))], dim=-1)
        mixed = fused_attention(query, key, F.pad(value.float(), (0, spare)), frame, scale=1.0)
    return mixed[..., :size].to(value.dtype)


def _running_totals(frame: Frame) -> Tensor:
    """Sum log f up to each key, as (batch, heads, keys, 1). The sum is in float64 wherever the device has that."""
    state = frame.real_state
    return state.cumsum(dim=2, dtype=torch.float32 if state.device.type in WITHOUT_FLOAT64 else torch.float64)
