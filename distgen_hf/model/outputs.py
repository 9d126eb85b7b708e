"""The usual transformers outputs, with what the encoding remembered in each layer."""

from dataclasses import dataclass

from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast


@dataclass
class DistGenOutput(BaseModelOutputWithPast):
    encoding_states: tuple[Tensor | None, ...] | None = None


@dataclass
class DistGenCausalLMOutput(CausalLMOutputWithPast):
    encoding_states: tuple[Tensor | None, ...] | None = None
