"""Two ways to ask more of a model than its band does, with no knowledge of the task.

Both spare the first layer, whose soft and fading attention is how a model tells the order of nearby tokens.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

FREE_RATE = 1e-5  # of forgetting per token, below which the penalty vanishes


def gate_penalty(log_gates: Sequence[Tensor]) -> Tensor:
    """A price on forgetting for each row, from each layer's log f, (rows, heads, tokens, 1).

    A gate that leaks a little at every token is harmless in the band, and erases the source a thousand tokens on.
    The logarithm pushes as hard on a slow leak as on a fast one, and makes it cheap to shut a gate at a few tokens.
    """
    return torch.stack(list(log_gates[1:])).div(-FREE_RATE).log1p().mean(dim=(2, 3, 4)).sum(dim=0)


def attention_noise(rows: int, layers: int, heads: int, keys: int, *, deviation: float, seed: int) -> np.ndarray:
    """(rows, layers, heads, keys): what to add to each key's logits.

    A head that is just sharp enough to find the source among 20 tokens loses it among 200. Adding z to a key's
    logit counts it as exp(z) copies of itself, so a short gap can weigh as much as a long one.
    """
    noise = np.zeros((rows, layers, heads, keys), dtype=np.float32)
    noise[:, 1:] = np.random.default_rng(seed).standard_normal(noise[:, 1:].shape, dtype=np.float32)
    return deviation * noise
