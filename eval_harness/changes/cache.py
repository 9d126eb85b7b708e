import contextlib
import copy
import importlib.util
import math
import re
from collections.abc import Iterator
from typing import Any

from .change import ModelChange

SINK_TOKENS = 4  # the first of a row, which a window keeps too, as in StreamingLLM (arXiv 2309.17453)
GROUP_SIZE = 64  # transformers' default number of values that share a scale


class Cache(ModelChange):
    """Compress the KV cache: quantize it to 4 or 2 bits, or keep only the first 4 tokens and the last N."""

    key, values = "cache", "int4|int2|window:N"

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        if not (found := re.fullmatch(r"int([42])|window:([1-9]\d*)", str(value))):
            raise ValueError("write int4, int2, or window:N with a number of tokens, such as window:256.")
        self.bits, self.window = (int(number or 0) for number in found.groups())
        if self.bits and importlib.util.find_spec("hqq") is None:
            raise ValueError("a quantized cache needs the hqq package. Run: pip install hqq")

    @contextlib.contextmanager
    def applied(self, model: Any) -> Iterator[None]:
        """Only `generate` uses this cache. `ways.choose_way` sees that it loses something, and scores through it."""
        with contextlib.ExitStack() as undo:
            undo.callback(setattr, model, "generation_config", model.generation_config)
            model.generation_config = copy.deepcopy(model.generation_config)
            model.generation_config.update(use_cache=True, cache_implementation=None, cache_config=None)
            if self.window:
                undo.enter_context(model.register_forward_hook(self._evict))
            else:
                settings = {"backend": "hqq", "nbits": self.bits, "q_group_size": _group_size(model.config)}
                model.generation_config.update(cache_implementation="quantized", cache_config=settings)
            yield

    def _evict(self, model: Any, arguments: Any, output: Any) -> None:
        import torch

        for layer in output.cache.layers if output.get("cache") else ():
            keys = None if getattr(layer, "is_sliding", False) else getattr(layer, "keys", None)
            if keys is not None and keys.shape[-2] > SINK_TOKENS + self.window:
                layer.keys, layer.values = (
                    torch.cat([states[..., :SINK_TOKENS, :], states[..., -self.window :, :]], dim=-2)
                    for states in (layer.keys, layer.values)
                )


def _group_size(config: Any) -> int:
    """The keys of any number of tokens must divide into whole groups."""
    text = config.get_text_config()
    head_size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    return math.gcd(GROUP_SIZE, heads * head_size)
