"""One transformer block, and how it keeps its past in a cache."""

from dataclasses import replace
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.cache_utils import Cache, DynamicLayer
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_distgen import DistGenConfig
from .encoding import Encoding
from .frame import Frame


class Shortcuts(NamedTuple):
    """Work that a block may leave out, with the same result."""

    keep: Tensor | None = None  # (batch or 1, kept): no other token's output is needed
    lookup: tuple[Tensor, Tensor] | None = None  # the input is `table[ids]`, so project the short table instead


def extend(cache: Cache, slot: int, new: Tensor) -> Tensor:
    """Append `new`, (batch, heads, tokens, features), to a cache slot past the layers' own, and return it all.

    Positions and encodings' states live in such slots, so beam search and cropping move them with the keys.
    """
    while len(cache.layers) <= slot:
        cache.layers.append(DynamicLayer())
    return cache.update(new, new, slot)[0]


def pick(hidden: Tensor, index: Tensor | None) -> Tensor:
    """The tokens at `index`, (batch or 1, kept), of `hidden`, (batch, tokens, width). None keeps all."""
    if index is None:
        return hidden
    return hidden.gather(1, index[..., None].expand(hidden.shape[0], -1, hidden.shape[2]))


class Block(GradientCheckpointingLayer):
    """Attention, then an MLP. Each reads a normalised copy of the residual stream, or is followed by a norm."""

    def __init__(self, config: DistGenConfig, layer: int) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size or 4 * config.hidden_size
        self.layer, self.head_size, self.pre_norm = layer, config.head_size, config.norm == "pre"
        self.state_slot = config.num_hidden_layers + 1 + layer
        self.attention_norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.mlp_norm = nn.LayerNorm(width)
        self.up, self.activation, self.down = (
            nn.Linear(width, inner),
            ACT2FN[config.hidden_act],
            nn.Linear(inner, width),
        )
        self.dropout = nn.Dropout(config.dropout)

    @property
    def recomputes(self) -> bool:
        return self.gradient_checkpointing and self.training

    def forward(
        self,
        hidden: Tensor,
        encoding: Encoding,
        frame: Frame,
        cache: Cache | None,
        shortcuts: Shortcuts,
        watch: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The residual stream at the kept tokens, the attention weights, and the encoding's state.

        The weights are those of the tokens at `watch`, (batch or 1, watched), or else of all if `frame.eager`.
        """
        query, key, value, state = self._project(hidden, encoding, shortcuts)
        if cache is not None:
            key, value = cache.update(key, value, self.layer)
            if state is not None:  # prefix tuning brings keys without states
                lacking = key.shape[2] - state.shape[2] - int(cache.get_seq_length(self.state_slot))
                state = extend(cache, self.state_slot, F.pad(state, (0, 0, lacking, 0)))
        # A second pass must compute all that the first did, so it cannot take anything from another layer.
        frame = replace(frame, layer=self.layer, state=state, memo={} if self.recomputes else frame.memo)
        mixed, weights = encoding.attend(query, key, value, frame)
        if watch is not None:
            past = key.shape[2] - hidden.shape[1]
            few = replace(frame, query_index=watch + past, all_queries=False, eager=True, memo={})
            query = self._heads(self.query(self._attention_input(pick(hidden, watch))))
            weights = encoding.attend(query, key, value, few)[1]
            if weights is None:
                raise ValueError(f"{type(encoding).__name__}.attend must return its weights if `frame.eager`")
        hidden = pick(hidden, shortcuts.keep) + self.dropout(self.output(mixed.transpose(1, 2).flatten(2)))
        if self.pre_norm:
            return hidden + self._mlp(self.mlp_norm(hidden)), weights, state
        hidden = self.attention_norm(hidden)
        return self.mlp_norm(hidden + self._mlp(hidden)), weights, state

    def _mlp(self, hidden: Tensor) -> Tensor:
        return self.dropout(self.down(self.activation(self.up(hidden))))

    def _attention_input(self, hidden: Tensor) -> Tensor:
        return self.attention_norm(hidden) if self.pre_norm else hidden

    def _heads(self, projected: Tensor) -> Tensor:
        return projected.unflatten(-1, (-1, self.head_size)).transpose(1, 2)

    def _project(
        self, hidden: Tensor, encoding: Encoding, shortcuts: Shortcuts
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        if shortcuts.lookup is None:
            normed = self._attention_input(hidden)
            query, key, value = self.query(pick(normed, shortcuts.keep)), self.key(normed), self.value(normed)
            state = encoding.remember(normed, self.layer)
        else:
            table, ids = shortcuts.lookup
            normed = self._attention_input(table)
            query, key, value = (F.embedding(ids, linear(normed)) for linear in (self.query, self.key, self.value))
            query, state = pick(query, shortcuts.keep), None
        return self._heads(query), self._heads(key), self._heads(value), state
