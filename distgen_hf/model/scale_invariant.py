"""Scale-invariant attention (arXiv 2505.17083)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .encoding import attend_by_logits, register_encoding, scaled_logits
from .frame import Frame
from .options import require
from .rope import Rope


@register_encoding("scale_invariant")
class ScaleInvariant(Rope):
    """Partial RoPE whose logits get lower and more spread out with the offset (arXiv 2505.17083).

    With d = 2 log(1 + offset / lengthscale), a logit z becomes sqrt(1 + d) z - d. Each tenfold range of offsets then
    gets about the same attention. The paper's models also normalise their queries and keys, which ours do not.
    """

    causal_only, attend_adds_noise = True, True

    @dataclass(frozen=True, kw_only=True)
    class Options(Rope.Options):
        # The share of the frequencies that rotate. The default keeps those above 1/1,024, as the paper does.
        fraction: float = 0.75
        # The attention logits of keys within about so many positions of the query stay nearly as they are, and farther
        # ones are rescaled.
        lengthscale: float = 10.0

        def __post_init__(self) -> None:
            super().__post_init__()
            require(self.lengthscale > 0, "lengthscale", self.lengthscale, "above 0")

    def attend(self, query: Tensor, key: Tensor, value: Tensor, frame: Frame) -> tuple[Tensor, Tensor | None]:
        with torch.autocast(query.device.type, enabled=False):
            decay = 2 * (frame.offsets.clamp(min=0) / self.options.lengthscale).log1p()
            logits = scaled_logits(*self.transform(query, key, frame))
            return attend_by_logits((1 + decay).sqrt() * logits - decay, value, frame)
