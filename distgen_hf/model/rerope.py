"""Rectified rotary encoding (Jianlin Su, https://github.com/bojone/rerope)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .encoding import attend_by_logits, register_encoding, scaled_logits
from .frame import Frame
from .options import require
from .rope import Rope, rotate


@register_encoding("rerope")
class ReRope(Rope):
    """RoPE in which every key beyond `max_offset` is turned as if it lay just that far back (Su, 2023).

    It has no weights, and is meant to take the place of `rope` in a trained model.
    """

    causal_only, attend_adds_noise = True, True

    @dataclass(frozen=True, kw_only=True)
    class Options(Rope.Options):
        # Keys up to so many positions back are rotated as in `rope`, and all farther ones as if they lay this far back.
        max_offset: int = 32

        def __post_init__(self) -> None:
            super().__post_init__()
            require(self.max_offset >= 1, "max_offset", self.max_offset, "at least 1")

    def attend(self, query: Tensor, key: Tensor, value: Tensor, frame: Frame) -> tuple[Tensor, Tensor | None]:
        with torch.autocast(query.device.type, enabled=False):
            far_query, far_key = self.turns(frame.key_positions.new_tensor([[self.options.max_offset, 0]])).chunk(2, 1)
            near = scaled_logits(*self.transform(query, key, frame))
            far = scaled_logits(rotate(query, far_query), rotate(key, far_key))
            return attend_by_logits(torch.where(frame.offsets < self.options.max_offset, near, far), value, frame)
