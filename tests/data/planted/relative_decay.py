"""Mistake: distances are divided by the largest one in the frame, so a token's bias depends on how many tokens
follow it, and differs between a whole row, a block and the cache."""

from torch import Tensor

from distgen_hf import Encoding, Frame, register_encoding


@register_encoding("relative_decay")
class RelativeDecay(Encoding):
    def bias(self, query: Tensor, key: Tensor, frame: Frame) -> Tensor:
        distance = frame.offsets.abs().float()
        longest = distance.amax(dim=(-2, -1), keepdim=True).clamp(min=1)
        return (-8.0 * distance / longest).to(query.dtype)
