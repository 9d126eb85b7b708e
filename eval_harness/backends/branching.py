"""Choosing the fastest way to score a context's rows that gives what plain passes would."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from distgen_hf.training.sharding import unwrapped

from ..runtime.hardware import is_out_of_memory
from ..text.rows import Branch, Context
from . import configs, passes

Scorer = Callable[[Any, Context, Sequence[Branch]], passes.Groups]
# How far a scorer's logits may lie from a plain pass's, as a share of all that the context does to them.
TOLERANCE = {torch.float64: 1e-3, torch.float32: 1e-3, torch.float16: 0.03, torch.bfloat16: 0.15}

CHECKED_TOKENS = 2560  # of a context. That is more than one chunk, and few enough for a plain pass of any model
_TAKE_ANY_MASK = ("sdpa", "eager", None)  # flash attention would read ours as one of padding


def choose_scorer(model: Any, context: Context, window: int | None) -> tuple[Scorer, str]:
    """Known hazards rule a scorer out; then it must match a plain pass. Returns it with its description."""
    if configs.rescales_by_length(getattr(model, "config", None)):
        return passes.plain, "plain passes, since this model's RoPE depends on the row's length"
    candidates, context = _candidates(model, context, window), _shortened(context)
    # A fault shows most in the branch that lies farthest from its own place: the last, or the earliest cut.
    in_order = sorted(context.branches, key=lambda branch: (branch.cut, branch.distance is not None))
    branches = in_order[: passes.branches_per_pass(in_order[0])]
    checked = [-1] if branches[0].cut == branches[-1].cut else [0, -1]
    expected = _logits(passes.plain, model, context, [branches[place] for place in checked])
    alone = [Branch(0, None, None, 0, branches[place].query, branches[place].answer) for place in checked]
    effect = _gaps(_logits(passes.plain, model, Context(0, [], [], [], []), alone), expected)
    allowed = TOLERANCE.get(next(model.parameters(), torch.empty(0)).dtype, 0) * effect.mean()

    for scorer, description in candidates.items():
        try:
            if isinstance(scorer, passes.Together) and scorer.shares_starts:  # so that the check has something to crop
                scorer.prefill(model, context.ids[: branches[-1].cut // 2] + branches[0].query)
            if _gaps(_logits(scorer, model, context, branches)[checked], expected).max() <= allowed:
                return scorer, description
        except Exception as error:  # a model that cannot branch fails in ways of its own
            if is_out_of_memory(error):
                raise
    return passes.plain, "plain passes, since this model's cache does not branch exactly"


def _shortened(context: Context) -> Context:
    """Keep the context's start, with the cuts in their order."""
    share = min(CHECKED_TOKENS / len(context.ids), 1)
    branches = [replace(branch, cut=max(int(branch.cut * share), 1)) for branch in context.branches]
    return replace(context, ids=context.ids[:CHECKED_TOKENS], branches=branches)


def _candidates(model: Any, context: Context, window: int | None) -> dict[Scorer, str]:
    scorers: dict[Scorer, str] = {}
    length = len(context.ids) + sum(len(each.query + each.answer) for each in context.branches)
    if passes.attention_of(model) in _TAKE_ANY_MASK and _obeys_positions(model) and (window or length) >= length:
        if context.shares_start:
            scorers[passes.Together(shares_starts=True)] = "one prefill of what contexts share, queries side by side"
        scorers[passes.Together(shares_starts=False)] = "one prefill, queries side by side"
    scorers[passes.in_turn] = "one prefill, queries in turn"
    scorers[passes.token_by_token] = "one prefill, queries token by token"
    return scorers


def _logits(scorer: Scorer, model: Any, context: Context, branches: list[Branch]) -> Tensor:
    """(branches, answer tokens, vocabulary)"""
    return torch.stack(
        [each.float().cpu() for group, forward in scorer(model, context, branches) for each in forward(group)]
    )


def _gaps(found: Tensor, expected: Tensor) -> Tensor:
    """For each token, over the whole vocabulary, so that no two errors cancel. A shift of all logits is no error."""
    return torch.where(found == expected, 0, found - expected).std(dim=-1)


def _obeys_positions(model: Any) -> bool:
    """ALiBi, like a window, counts places in the cache, which branches side by side push apart."""
    takes_positions = "position_ids" in inspect.signature(unwrapped(model).forward).parameters
    return takes_positions and not getattr(getattr(model, "config", None), "alibi", False)
