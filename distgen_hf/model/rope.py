"""Rotary encoding (arXiv 2104.09864), optionally of the fastest frequencies only (arXiv 2410.06205), or scaled."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from .absolute import frequencies
from .encoding import Encoding, register_encoding
from .frame import Frame
from .options import OMITTED_AT_DEFAULT, OptionError, require
from .rope_scaling import ntk_frequencies, yarn_frequencies, yarn_magnitude

if TYPE_CHECKING:
    from .configuration_distgen import DistGenConfig


@register_encoding("rope")
class Rope(Encoding):
    """Rotates queries and keys by their positions (arXiv 2104.09864).

    Channels 2k and 2k+1 form a pair, as in the paper. Llama pairs k with k + size/2, which is the same function
    of permuted weights.
    """

    @dataclass(frozen=True, kw_only=True)
    class Options:
        # The base of the rotation frequencies, often called theta. A larger one rotates more slowly.
        base: float = 10_000.0
        # The share of the frequencies that rotate, fastest first and rounded down. The others carry no position.
        fraction: float = 1.0
        # How the frequencies are slowed for longer rows. `linear` slows all of them by the factor. `ntk` raises the
        # base so that only the slowest is slowed that much. `yarn` slows those that turn less than once in the trained
        # length, spares those that turn 32 times, and sharpens attention a little (arXiv 2309.00071).
        scaling: Literal["none", "linear", "ntk", "yarn"] = field(default="none", metadata=OMITTED_AT_DEFAULT)
        # How many times longer than in training the rows may be, under the scaling of the frequencies that `scaling`
        # names.
        factor: float = field(default=4.0, metadata=OMITTED_AT_DEFAULT)
        # With the scaling `yarn`, this is the context length in tokens that the model was trained for, which decides
        # the frequencies that are slowed. The default is that of a training row.
        original_length: int | None = field(default=None, metadata=OMITTED_AT_DEFAULT)

        def __post_init__(self) -> None:
            require(self.base > 1, "base", self.base, "above 1")
            require(0 < self.fraction <= 1, "fraction", self.fraction, "above 0 and at most 1")
            require(self.factor >= 1, "factor", self.factor, "at least 1")
            is_of_yarn = self.original_length is None or (self.scaling == "yarn" and self.original_length > 0)
            require(is_of_yarn, "original_length", self.original_length, "above 0, and left out without `yarn`")
            is_used = self.scaling != "none" or self.factor == Rope.Options.factor
            require(is_used, "factor", self.factor, "left out without a scaling")

    def __init__(self, config: "DistGenConfig") -> None:
        super().__init__(config)
        self.original_length = self.options.original_length or config.trained_length

    @classmethod
    def check(cls, config: "DistGenConfig", options: Any) -> None:
        size = config.head_size
        if size % 2:
            problem = f"'{cls.name}' needs an even hidden_size / num_attention_heads, not {size}"
            raise OptionError("hidden_size", problem)
        least = f"at least {2 / size:g}, or no pair of a head of size {size} rotates"
        require(options.fraction * size >= 2, "encoding_options.fraction", options.fraction, least)
        require(options.scaling != "ntk" or size > 2, "encoding_options.scaling", "ntk", "another for a head of size 2")

    def transform(self, query: Tensor, key: Tensor, frame: Frame) -> tuple[Tensor, Tensor]:
        key_turns = frame.once("key_turns", lambda: self.turns(frame.key_positions))
        if frame.all_queries:
            return rotate(query, key_turns), rotate(key, key_turns)
        return rotate(query, self.turns(frame.query_positions)), rotate(key, key_turns)

    def turns(self, positions: Tensor) -> Tensor:
        """Give the cosine and sine of each pair's angle, as (batch, tokens, 1, pairs, 2)."""
        options = self.options
        angles = positions[..., None, None].float() * self._frequencies(positions.device)
        angles[..., int(options.fraction * self.config.head_size / 2) :] = 0
        turns = torch.stack([angles.cos(), angles.sin()], dim=-1)
        return turns * yarn_magnitude(options.factor) if options.scaling == "yarn" else turns

    def _frequencies(self, device: torch.device) -> Tensor:
        size, base, factor = self.config.head_size, self.options.base, self.options.factor
        match self.options.scaling:
            case "linear":
                return frequencies(size, base, device) / factor
            case "ntk":
                return ntk_frequencies(size, base, factor, device)
            case "yarn":
                return yarn_frequencies(size, base, factor, self.original_length, device)
        return frequencies(size, base, device)


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    pairs = x.transpose(1, 2).float().unflatten(-1, (-1, 2))  # tokens before heads, as in memory, to spare copies
    if torch.compiler.is_compiling():  # the compiler fuses real arithmetic, but has no complex kernels
        (a, b), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
        turned = torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns))
    return turned.flatten(-2).transpose(1, 2)
