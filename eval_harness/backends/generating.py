"""A model's own decoding path: a greedy `model.generate` with no penalties. Every faster way must agree with it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from distgen_hf.training.sharding import entry_of

from ..errors import UsageError
from ..runtime.hardware import is_out_of_memory
from ..text.tokens import Ids
from . import configs, passes

# These override the model's generation config. All else in it still applies, such as its cache and its banned tokens.
_GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_mtp": False}
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
_PENALTIES = (
    *("repetition_penalty", "encoder_repetition_penalty", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"),
    *("exponential_decay_length_penalty", "length_penalty", "penalty_alpha"),
)
_LIMITS = (
    *("max_length", "min_length", "min_new_tokens", "max_time", "early_stopping"),
    *("eos_token_id", "forced_eos_token_id", "stop_strings"),
)
_DRAFTS = ("prompt_lookup_num_tokens", "assistant_early_exit")
_OUTPUT = {"return_dict_in_generate": False, "output_scores": False, "output_logits": False, "disable_compile": True}
_SETTINGS = _GREEDY | dict.fromkeys([*_SAMPLING, *_PENALTIES, *_LIMITS, *_DRAFTS]) | _OUTPUT


class Generated(NamedTuple):
    ids: Ids
    logits: Tensor  # (tokens, vocabulary), from which each of those was chosen

    def after(self, count: int) -> "Generated":
        return Generated(self.ids[count:], self.logits[count:])


def can_generate(model: Any) -> bool:
    return hasattr(model, "generate")


def generate(
    model: Any, prompt: Ids, steps: int, forced: Sequence[int] = (), is_enough: Callable[[Ids], bool] | None = None
) -> Generated:
    """Write up to `steps` tokens after the prompt. The first ones are `forced`, and the model chooses the rest."""
    ids: Ids = []
    logits: list[Tensor] = []

    def choose(_: Tensor, scores: Tensor) -> Tensor:
        logits.append(scores[0].to("cpu", copy=True))
        if len(ids) >= len(forced):
            ids.append(int(logits[-1].argmax()))
            return scores
        ids.append(forced[len(ids)])
        only_forced = torch.full_like(scores, -torch.inf)
        only_forced[:, ids[-1]] = 0
        return only_forced

    def should_stop(written: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.tensor([is_enough is not None and is_enough(ids)], device=written.device)

    row = torch.tensor([prompt], device=passes.input_device(model))
    if configs.rescales_by_length(getattr(model, "config", None)):
        model(row[:, :1])  # dynamic RoPE keeps the scale of the longest row that it has seen, until it sees a short one
    try:
        output = entry_of(model).generate(
            input_ids=row,
            attention_mask=torch.ones_like(row),
            max_new_tokens=steps,
            logits_processor=[choose],
            stopping_criteria=[should_stop],
            **_SETTINGS,
        )
    except Exception as error:  # hooks, caches and remote code fail in ways of their own
        if is_out_of_memory(error):
            raise
        raise _cannot_follow(f"failed with {type(error).__name__}: {' '.join(str(error).split())[:300]}") from error
    if not ids or not isinstance(output, Tensor) or output[0, -len(ids) :].tolist() != ids:
        raise _cannot_follow(
            "does not return the tokens that its logits processors choose, as that of transformers does"
        )
    return Generated(ids, torch.stack(logits))


def _cannot_follow(problem: str) -> UsageError:
    return UsageError(f"the model cannot be scored as it is run, since its `generate` {problem.rstrip('.')}.")
