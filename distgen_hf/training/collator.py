"""Position skips for transformers' `Trainer`, after PoSE (arXiv 2309.10400)."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..tasks.task import IGNORED
from .stock import reads_positions

_SENTENCE_ENDS = (".", "!", "?", "\n", "\u3002")


class SkipCollator:
    """Pads rows on the right, and spreads each one's `position_ids` over the context with a few jumps.

    A batch always has an `attention_mask`, without which transformers would cut attention at every jump. Jumps lie
    between sentences where there are any, and outside the labelled tokens unless all are labelled. They are drawn
    from torch's generator, which `Trainer` seeds and restores.

    Args:
        tokenizer: The model's own.
        context_length: Every position is below this.
        skips: The number of jumps in a row.
        model: The model that is trained. It is refused if it would ignore the positions. In evaluation mode it then
            reads a labelled batch without its jumps, so that `Trainer.evaluate` scores it as it will be served.
    """

    def __init__(self, tokenizer: Any, context_length: int, *, skips: int = 3, model: Any = None) -> None:
        if context_length < 1 or skips < 1:
            raise ValueError(f"context_length and skips must be at least 1, not {context_length} and {skips}")
        if model is not None:
            _check_model(model, context_length)
            model.register_forward_pre_hook(_without_skips_in_evaluation, with_kwargs=True)
        self.tokenizer, self.context_length, self.skips = tokenizer, context_length, skips

    def __call__(self, features: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Each feature has `input_ids`, and `labels` unless all its tokens are to be learned."""
        ids, labels = zip(*map(self._unpadded, features), strict=True)
        padding = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id or 0
        padded = functools.partial(pad_sequence, batch_first=True)
        positions = [self._positions(*row) for row in zip(ids, labels, strict=True)]
        return {
            "input_ids": padded(list(ids), padding_value=padding),
            "labels": padded(list(labels), padding_value=IGNORED),
            "attention_mask": padded([torch.ones_like(row) for row in ids]),
            # Padding repeats the last position, since flash attention would start a new document at a 0.
            "position_ids": padded(positions).cummax(dim=1).values,
        }

    def _unpadded(self, feature: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        ids = torch.as_tensor(feature["input_ids"], dtype=torch.long)
        labels = torch.as_tensor(feature.get("labels", ids), dtype=torch.long)
        if ids.ndim != 1 or labels.shape != ids.shape:
            raise ValueError(f"a row needs one label for each token, not {len(labels)} for {tuple(ids.shape)}")
        real = torch.as_tensor(feature.get("attention_mask", torch.ones_like(ids))).bool()
        if not 0 < (length := int(real.sum())) <= self.context_length:
            raise ValueError(
                f"a row has {length} tokens, but must have from 1 to context_length ({self.context_length})"
            )
        return ids[real], labels[real]

    def _positions(self, ids: Tensor, labels: Tensor) -> Tensor:
        ends_a_sentence = [text.rstrip(" ").endswith(_SENTENCE_ENDS) for text in self.tokenizer.decode(ids[:, None])]
        after_a_sentence = torch.tensor([False, *ends_a_sentence[:-1]])
        anywhere = torch.arange(len(ids)) > 0
        unlabelled = anywhere & (labels == IGNORED)
        choices = (after_a_sentence & unlabelled, unlabelled, after_a_sentence, anywhere)
        places = next((choice.nonzero()[:, 0] for choice in choices if choice.any()), None)
        shifts = torch.zeros_like(ids)
        if places is not None:
            chosen = places[torch.randperm(len(places))[: self.skips]].sort().values
            shifts[chosen] = torch.randint(self.context_length - len(ids) + 1, chosen.shape).sort().values
        return torch.arange(len(ids)) + shifts.cummax(dim=0).values


def _without_skips_in_evaluation(model: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A collator cannot tell a batch for training from one for evaluation, but the model can."""
    positions = keywords.get("position_ids")
    if model.training or positions is None or "labels" not in keywords or not (positions.diff() > 1).any():
        return arguments, keywords
    return arguments, keywords | {"position_ids": None}


def _check_model(model: Any, context_length: int) -> None:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None) or context_length
    if context_length > limit:
        raise ValueError(f"context_length is {context_length}, but the model has {limit} positions")
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise ValueError("prompt tuning and its kin drop position_ids, so skips would do nothing. Use LoRA")
    if not reads_positions(model):
        raise ValueError(f"a {model.config.model_type} model reads no position_ids, so skips would do nothing")
