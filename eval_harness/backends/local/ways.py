"""Choosing the fastest way to score a model's rows that gives what its own `generate` would."""

import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import cache_utils, masking_utils
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from distgen_hf.training.sharding import unwrapped

from ...errors import UsageError
from ...runtime.hardware import is_out_of_memory
from ...text.rows import Branch, Context
from . import configs, passes
from .batches import Batch
from .decoding import with_next_token
from .generating import CacheWatch, can_generate, generate
from .passes import attention_of
from .side_by_side import Together, branches_per_pass

Scorer = Callable[[Any, Batch], passes.Groups]
# How far a scorer's logits may lie from the model's own, as a share of all that the context does to them.
TOLERANCE = {torch.float64: 1e-3, torch.float32: 1e-3, torch.float16: 0.03, torch.bfloat16: 0.15}

CHECKED_TOKENS = 2560  # of an unchanged model's context: more than one chunk, and few enough for one pass of any model
BATCH_CHECKED_TOKENS = 32  # of the contexts on which a batch is set against its rows alone
_TAKE_ANY_MASK = ("sdpa", "eager", None)  # flash attention would read ours as one of padding
_NO_CONTEXT = Context(0, [], [], [], [])
_LIBRARIES = {"torch", "transformers", "peft", "accelerate"}


class Way(NamedTuple):
    """How a model's rows are scored."""

    description: str  # ends the report's sentence "Scored by ..."
    scorer: Scorer | None = None  # of teacher forcing. Without one, the model's `generate` writes each answer
    feeds_query_through_cache: bool = False  # `generate` prefills only the context, and is then made to write the query

    @property
    def shares_starts(self) -> bool:
        return isinstance(self.scorer, passes.KeepsPrefill) and self.scorer.shares_starts

    def forget_prefill(self) -> None:
        if isinstance(self.scorer, passes.KeepsPrefill):
            self.scorer.forget()


_THROUGH_CACHE = Way(
    "the model's own generate. Its cache loses something, so each context is prefilled first, and the query is then "
    "fed through that cache",
    feeds_query_through_cache=True,
)


class Demands(NamedTuple):
    """What a context asks of a way to score it. A fault of a fast way shows sooner with more of any of these."""

    tokens: int
    distance: int
    cuts: int
    branches: int
    shares_start: bool

    @classmethod
    def of(cls, context: Context) -> "Demands":
        branches = context.branches
        tokens = len(context.ids) + sum(len(branch.query + branch.answer) for branch in branches)
        distance = max(branch.distance or 0 for branch in branches)
        return cls(tokens, distance, len({branch.cut for branch in branches}), len(branches), context.shares_start)

    def cover(self, other: "Demands") -> bool:
        return all(map(operator.ge, self, other))


def choose_way(model: Any, context: Context, window: int | None) -> Way:
    """Known hazards rule a fast way out. Then it must give the model's own logits, on rows of this context."""
    candidates = _candidates(model, context, window)
    if runs_only_stock_code(model):
        context = _shortened(context, CHECKED_TOKENS)
    # A fault shows most in the branch that lies farthest from its own place: the last, or the earliest cut.
    in_order = sorted(context.branches, key=lambda branch: (branch.cut, branch.distance is not None))
    branches = [with_next_token(branch) for branch in in_order[-branches_per_pass(in_order[0]) :]]
    checked = [-1] if branches[0].cut == branches[-1].cut else [-1, 0]
    if not can_generate(model):
        _require_causal(model, branches[0])
        expected = passes.whole_rows(model, context, [branches[place] for place in checked])
        plain = Way("plain passes, since this module has no generate", passes.plain)
        return (
            _first_that_agrees(candidates, model, context, branches, dict(zip(checked, expected, strict=True))) or plain
        )

    own_logits = {}
    for place in checked:
        branch, watch = branches[place], CacheWatch()
        with watch.watching(model):
            ids, own_logits[place] = generate(model, context.row(branch)[: branch.answer_start], len(branch.answer))
        if watch.has_lost_something(branch.answer_start + len(ids) - 1):
            return _THROUGH_CACHE
        branches[place] = replace(branch, answer=ids)
        del watch  # with its cache, before the next is made
    if configs.rescales_by_length(getattr(model, "config", None)):
        return Way("the model's own generate, since its RoPE depends on the prompt's length")
    if changed := configs.changes_to_logits(getattr(unwrapped(model), "generation_config", None)):
        return Way(f"the model's own generate, since its generation config sets {min(changed)}")
    candidates.append(Way("plain passes, since this model's cache does not branch exactly", passes.plain))
    slowest = Way("the model's own generate, since no faster way gives the same logits")
    return _first_that_agrees(candidates, model, context, branches, own_logits) or slowest


def hides_padding(way: Way, model: Any, window: int | None) -> bool:
    """Tell whether contexts of unequal length may share a batch.

    Padding makes a cache longer than any row's, which a window or the fixed mask of eager attention may not allow.
    """
    return isinstance(way.scorer, Together) and window is None and attention_of(model) == "sdpa"


def takes_batches(way: Way, model: Any, context: Context) -> bool:
    """Tell whether a row's logits stay the same beside another row.

    Other code than the usual libraries' may treat a batch as a whole, as a quantizer with one scale for a tensor does.
    """
    if way.scorer in (None, passes.plain, passes.token_by_token) or not runs_only_stock_code(model):
        return False
    own = _shortened(context, BATCH_CHECKED_TOKENS)
    branch = max(own.branches, key=lambda branch: branch.cut)
    earlier = replace(branch, cut=(branch.cut + 1) // 2) if isinstance(way.scorer, Together) else branch
    asked, beside = (own, [earlier]), (replace(own, ids=own.ids[::-1]), [replace(branch, example=-1)])

    def logits_of(batch: Batch) -> Sequence[Tensor]:
        assert way.scorer
        ((group, forward),) = way.scorer(model, batch)
        return forward(group)

    try:
        (alone,) = logits_of(Batch.of(asked))
        other, together = logits_of(Batch.of(beside, asked))
    except Exception:  # a model that takes no batch fails in ways of its own
        return False
    finally:
        way.forget_prefill()
    expected = alone.float().cpu()
    return bool(_gaps([together], expected).max() <= _tolerance(model) * _gaps([other], expected).mean())


def _candidates(model: Any, context: Context, window: int | None) -> list[Way]:
    ways = []
    length = Demands.of(context).tokens
    if passes.attention_of(model) in _TAKE_ANY_MASK and _obeys_positions(model) and (window or length) >= length:
        if context.shares_start:
            sharing = Together(shares_starts=True)
            ways.append(Way("one prefill of what contexts share, queries side by side", sharing))
        ways.append(Way("one prefill, queries side by side", Together(shares_starts=False)))
    if context.shares_start:
        ways.append(Way("one prefill of what contexts share, queries in turn", passes.InTurnAfterSharedStart()))
    ways.append(Way("one prefill, queries in turn", passes.in_turn))
    ways.append(Way("one prefill, queries token by token", passes.token_by_token))
    return ways


def _first_that_agrees(
    ways: list[Way], model: Any, context: Context, branches: list[Branch], expected: dict[int, Tensor]
) -> Way | None:
    """`expected` has the model's own logits for some of the branches, by their place in the list."""
    own_logits = torch.cat(list(expected.values())).float().cpu()
    checked = [branches[place] for place in expected]
    allowed = None
    while ways:
        way = ways.pop(0)  # so that a way that fails lets go of its cache
        assert way.scorer
        try:
            if allowed is None:
                alone = [Branch(0, None, None, 0, branch.query, branch.answer) for branch in checked]
                effect = _gaps(passes.whole_rows(model, _NO_CONTEXT, alone), own_logits)
                allowed = _tolerance(model) * effect.mean()
            if isinstance(way.scorer, passes.KeepsPrefill) and way.shares_starts:  # so it needs something to crop
                way.scorer.fill(model, [context.ids[: branches[-1].cut // 2] + branches[0].query])
            found, decoded = list[Tensor](), list[Tensor]()
            for group, forward in way.scorer(model, Batch.of((context, branches))):
                found += forward(group)
                # Queries side by side make a cache longer than any row's, and wrong answers are decoded through that.
                decoded += forward(group) if isinstance(way.scorer, Together) else found[-len(group) :]
            gaps = [_gaps([logits[place] for place in expected], own_logits).max() for logits in (found, decoded)]
            if all(gap <= allowed for gap in gaps):
                return way
        except Exception as error:  # a model that cannot branch fails in ways of its own
            if is_out_of_memory(error):
                raise
    return None


def _gaps(logits: Sequence[Tensor], expected: Tensor) -> Tensor:
    """Measure each token's error over the whole vocabulary, so that no two cancel.

    A shift of all logits is no error.
    """
    found = torch.cat(list(logits)).float().cpu()
    return torch.where(found == expected, 0, found - expected).std(dim=-1)


def _tolerance(model: Any) -> float:
    return TOLERANCE.get(next(model.parameters(), torch.empty(0)).dtype, 0)


def _require_causal(model: Any, branch: Branch) -> None:
    """Refuse a module that sees the answer before it predicts it, since under teacher forcing it would be perfect."""
    query, answer = branch.query, branch.answer[:1]
    other = [token for token in query if token != answer[0]][:1]
    rows = [Branch(0, None, None, 0, query, following * 2) for following in (answer, other)]
    one, two = (logits[0].float() for logits in passes.whole_rows(model, _NO_CONTEXT, rows))
    if (one - two).std() > _tolerance(model) * one.std():
        raise UsageError(f"{type(model).__name__} is not a causal language model: it sees the tokens that follow.")


def _shortened(context: Context, tokens: int) -> Context:
    """Keep the context's start, with the cuts in their order."""
    share = min(tokens / len(context.ids), 1)
    branches = [replace(branch, cut=max(int(branch.cut * share), 1)) for branch in context.branches]
    return replace(context, ids=context.ids[:tokens], branches=branches)


def _obeys_positions(model: Any) -> bool:
    """ALiBi, a window and a distgen model count places in the cache, which branches side by side push apart."""
    if configs.is_distgen(getattr(model, "config", None)):
        return False
    takes_positions = "position_ids" in inspect.signature(unwrapped(model).forward).parameters
    return takes_positions and not getattr(getattr(model, "config", None), "alibi", False)


_LIBRARIES |= {"kernels", "huggingface_hub", "safetensors", "hqq", "optimum", "typing_extensions"}  # which they import


def runs_only_stock_code(model: Any) -> bool:
    """Whether the model runs only the usual libraries' code. Other code may change its behaviour at any length.

    This looks for hooks, and for patches of its modules, of the files that define them, of attention and of the cache.
    """
    functions = [getattr(model, "generate", None), ALL_ATTENTION_FUNCTIONS.get(attention_of(model))]
    for module in model.modules():
        functions += [module.forward, *module._forward_pre_hooks.values(), *module._forward_hooks.values()]

    every_module = torch.nn.modules.module
    functions += [*every_module._global_forward_pre_hooks.values(), *every_module._global_forward_hooks.values()]
    functions += [mode.__torch_function__ for mode in torch.overrides._get_current_function_mode_stack()]

    classes = {type(module) for module in model.modules()}
    files = {sys.modules.get(each.__module__) for each in classes}
    caches = [each for each in vars(cache_utils).values() if inspect.isclass(each)]
    for namespace in (*filter(None, files), masking_utils, torch.nn.functional, *caches, *classes):
        functions += filter(inspect.isfunction, vars(namespace).values())

    packages = {package for function in functions for package in _packages_of(function)}
    return packages <= _LIBRARIES | sys.stdlib_module_names


def _packages_of(function: Any) -> Iterator[str]:
    """Name the package in which the function was written, and that of each function that it wraps."""
    while function is not None:
        written = getattr(function, "func", function)  # of a partial
        yield getattr(written, "__globals__", {}).get("__name__", "").partition(".")[0]
        function = getattr(function, "__wrapped__", None)
