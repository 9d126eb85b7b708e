"""What differs from layer to layer: the encoding, the window and the convolution. A pattern repeats over the layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from .options import checked, require

SEPARATOR = "/"  # between the layers' encodings, as in rope/rope/none
T = TypeVar("T")


class LayerPlan(NamedTuple):
    encoding: str
    number: int  # among the layers of its encoding
    window: int
    convolution: int


def encoding_names(encoding: str) -> list[str]:
    """Each once, in the order of the layers."""
    return list(dict.fromkeys(encoding.split(SEPARATOR)))


def plan_layers(layers: int, encoding: str, window: Any, convolution: Any) -> list[LayerPlan]:
    names = _repeated("encoding", encoding.split(SEPARATOR), layers)
    numbers = [names[:layer].count(name) for layer, name in enumerate(names)]
    windows, widths = _sizes("window", window, layers), _sizes("convolution", convolution, layers)
    return list(map(LayerPlan, names, numbers, windows, widths))


def _sizes(key: str, given: Any, layers: int) -> list[int]:
    pattern = [checked(key, size, int | None) or 0 for size in (given if isinstance(given, list | tuple) else [given])]
    require(all(size >= 0 for size in pattern), key, given, "a number of tokens, or 0 for none")
    return _repeated(key, pattern, layers)


def _repeated(key: str, pattern: Sequence[T], layers: int) -> list[T]:
    fits = len(pattern) > 0 and layers % len(pattern) == 0
    require(fits, key, pattern, f"one for each of the {layers} layers, or a pattern that repeats evenly over them")
    return [*pattern] * (layers // len(pattern))
