"""The fastest way to score a context's rows: one prefill, and then its queries side by side in one masked pass."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...text.rows import Branch, Context
from . import passes
from .batches import Batch

BRANCH_TOKENS = 256  # of one context in one pass, since each branch pays for attention to all the others
_NOBODY = -1  # owns a cached key that no later pass may see


class _Token(NamedTuple):
    id: int
    owner: int  # the place of its branch among those of its context
    cut: int
    step: int  # its place in its branch
    predicts: bool  # whether a token of the answer follows it


_PADDING = _Token(0, owner=-2, cut=0, step=0, predicts=True)  # It sees only padding, and no later pass sees it.


def branches_per_pass(branch: Branch) -> int:
    return max(BRANCH_TOKENS // (len(branch.query) + len(branch.answer)), 1)


class Together(passes.KeepsPrefill):
    """Prefill once, then feed each context's branches side by side as one sequence.

    Each has the positions of its own row, and a mask lets it see only itself and the context up to its cut.
    """

    def __call__(self, model: Any, batch: Batch) -> passes.Groups:
        prefix = max(branch.cut for branch in itertools.chain(*batch.branches))
        cache = self.fill(model, batch.up_to(prefix))
        if not passes.holds_only_keys_and_values(cache):
            raise ValueError("a recurrent state would run on from one branch into the next")
        size = branches_per_pass(batch.branches[0][0])
        for first in range(0, len(batch.branches[0]), size):
            rows = [branches[first : first + size] for branches in batch.branches]
            yield list(itertools.chain(*rows)), _SideBySide(model, cache, prefix, rows)


def all_side_by_side(model: Any, cache: Any, context: Context) -> Sequence[Tensor]:
    """Give the logits at every answer of a context whose queries all follow its end. `cache` holds all of it."""
    return _SideBySide(model, cache, len(context.ids), [context.branches])(context.branches)


class _SideBySide:
    """The forward pass of some branches for each row of a cache. The first call is for all, and caches the queries."""

    def __init__(self, model: Any, cache: Any, prefix: int, rows: Sequence[Sequence[Branch]]) -> None:
        self._model, self._cache, self._prefix, self._rows = model, passes.fork(cache), prefix, len(rows)
        self._places = {branch.key: (row, owner) for row, own in enumerate(rows) for owner, branch in enumerate(own)}
        self._device = passes.input_device(model)
        # For each key past the prefix, this has the branch that may see it.
        self._cached_for = torch.empty(len(rows), 0, dtype=torch.long, device=self._device)
        unseen = prefix - max(branch.cut for branch in itertools.chain(*rows))
        if unseen and not isinstance(cache, tuple):
            self._cache.crop(-unseen)
            self._prefix -= unseen

    def __call__(self, branches: Sequence[Branch]) -> Sequence[Tensor]:
        is_first = not self._cached_for.numel()
        rows, keep = self._laid_out(branches, with_queries=is_first)
        _, owner, cuts, steps, predicts = torch.tensor(rows, device=self._device).unbind(-1)  # each (rows, tokens)
        inputs = {"attention_mask": self._mask(owner, cuts, steps), "position_ids": cuts + steps}
        ids = [[token.id for token in row] for row in rows]

        in_place = is_first or passes.can_be_cropped(self._cache)  # which spares a third copy of a long cache
        cache = self._cache if in_place else passes.fork(self._cache)
        logits, cache = passes.forward(self._model, ids, keep, cache, use_cache=True, **inputs)
        if is_first:
            self._cache, self._cached_for = cache, torch.where(predicts.bool(), _NOBODY, owner)
        elif in_place:
            cache.crop(-len(ids[0]))
        return logits.split([len(branch.answer) for branch in branches])

    def _laid_out(
        self, branches: Sequence[Branch], *, with_queries: bool
    ) -> tuple[list[list[_Token]], list[passes.Place]]:
        """Give equally long rows of tokens, and the places that predict the answers."""
        rows: list[list[_Token]] = [[] for _ in range(self._rows)]
        keep = []
        for branch in branches:
            row, owner = self._places[branch.key]
            ids, last_of_query = branch.query + branch.answer, len(branch.query) - 1
            for step in range(0 if with_queries else last_of_query, len(ids) - 1):
                if predicts := step >= last_of_query:
                    keep.append((row, len(rows[row])))
                rows[row].append(_Token(ids[step], owner, branch.cut, step, predicts))
        width = max(map(len, rows))
        return [row + [_PADDING] * (width - len(row)) for row in rows], keep

    def _mask(self, owner: Tensor, cuts: Tensor, steps: Tensor) -> Tensor:
        """Give what is added to the attention's logits, as (rows, 1, tokens, keys)."""
        sees_context = torch.arange(self._prefix, device=self._device) < cuts[..., None]
        sees_query = owner[..., None] == self._cached_for[:, None]
        sees_own_past = (owner[..., None] == owner[:, None]) & (steps[..., None] >= steps[:, None])
        visible, dtype = torch.cat([sees_context, sees_query, sees_own_past], dim=-1), self._model.dtype
        return torch.where(visible, 0, torch.finfo(dtype).min).to(dtype)[:, None]
