"""Seeing whether a model's cache loses something: whether it still holds, bit for bit, what it was given.

Logits cannot settle that. In bfloat16, a cache that rounds or evicts may move them less than rounding itself does.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, StaticLayer

from distgen_hf.training.sharding import unwrapped


class CacheWatch:
    """Records a checksum of each token's keys and values as they enter the cache of one generation."""

    def __init__(self) -> None:
        self._cache: Cache | None = None
        self._given: dict[int, list[Tensor]] = defaultdict(list)  # by layer

    @contextlib.contextmanager
    def watching(self, model: Any) -> Iterator[None]:
        try:
            with unwrapped(model).register_forward_pre_hook(self._find_cache, with_kwargs=True):
                yield
        finally:
            if self._cache is not None:
                del self._cache.update

    def has_lost_something(self, tokens: int) -> bool:
        """`tokens` is how many the model was fed. A layer with a sliding window need keep only its window of them."""
        for index, given in self._given.items():
            assert self._cache is not None
            layer = self._cache.layers[index]
            seen = torch.cat(given)
            fewest = min(tokens, getattr(layer, "sliding_window", tokens + 1) - 1)
            if layer.keys is None or layer.keys.ndim < 3 or layer.keys.shape[-2] < fewest:
                return True
            held = _checksums(layer.keys, layer.values)
            if isinstance(layer, StaticLayer):  # whose end may be unused
                held = held[: len(seen)]
            common = min(len(held), len(seen))
            if not torch.equal(held[-common:], seen[-common:]):
                return True
        return False

    def _find_cache(self, module: Any, arguments: Any, keywords: dict[str, Any]) -> None:
        cache = keywords.get("cache", keywords.get("past_key_values"))
        if self._cache is not None or not isinstance(cache, Cache):
            return
        self._cache, update = cache, cache.update

        def record(key_states: Tensor, value_states: Tensor, layer_idx: int, *more: Any, **options: Any) -> Any:
            self._given[layer_idx].append(_checksums(key_states, value_states))
            return update(key_states, value_states, layer_idx, *more, **options)

        cache.update = record


def _checksums(keys: Tensor, values: Tensor) -> Tensor:
    """Add up the bits of each token, as integers, so that the order of the sum cannot matter."""
    by_token = (states.movedim(-2, 0).flatten(1).contiguous() for states in (keys, values))
    return torch.stack([states.view(torch.int16).sum(dim=1).cpu() for states in by_token], dim=1)
