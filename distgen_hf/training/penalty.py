"""A price on forgetting.

A band gives `forgetting` no reason to keep anything for longer than the band. Its gates then leak a little at every
token, which is harmless there, and erases the source a thousand tokens on.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

FREE_RATE = 1e-5  # of forgetting per token, below which the price vanishes


def gate_penalty(log_gates: Sequence[Tensor]) -> Tensor:
    """For each row, from each layer's log f, (rows, heads, tokens, 1).

    The logarithm pushes as hard on a slow leak as on a fast one, and makes it cheap to shut a gate at a few tokens.
    The first layer pays nothing, since its fading is how the model tells the order of nearby tokens.
    """
    return torch.stack(list(log_gates[1:])).div(-FREE_RATE).log1p().mean(dim=(2, 3, 4)).sum(dim=0)
