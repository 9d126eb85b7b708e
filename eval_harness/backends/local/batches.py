"""Which contexts go through a model together.

Contexts share a batch if their rows have the same cuts and lengths. Where a mask can hide padding, it is enough that
they are about as long, as a user's records are. A *lane* is a run of contexts that start alike, such as one block at
each distance. A batch takes the next context of each of several lanes, so every row of its cache can be cut back to
the start that it shares with the row before it.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import torch

from ...text.rows import Branch, Context

CPU_BATCH_TOKENS = 4096  # A CPU gains little from more, and a lack of its memory ends the process without an error.
GPU_BYTES_PER_TOKEN = 2**21  # So a GPU of 80 GB starts with about 40,000 tokens.
LENGTH_CLASSES = 4  # of the prefills of rows that are equally long, so that padding is at most a quarter of a row
Asked = tuple[Context, Sequence[Branch]]  # a context, with those of its branches that are to be scored


class Batch(NamedTuple):
    contexts: Sequence[Context]
    branches: Sequence[Sequence[Branch]]  # of each context, in the order of their cuts

    @classmethod
    def of(cls, *asked: Asked) -> "Batch":
        return cls([context for context, _ in asked], [branches for _, branches in asked])

    @property
    def tokens(self) -> int:
        return sum(context.row_length for context in self.contexts)

    def up_to(self, cut: int) -> list[Sequence[int]]:
        """A shorter context is padded at its end, which none of its own tokens sees."""
        return [context.ids[:cut] + [0] * (cut - len(context.ids)) for context in self.contexts]


def batch_tokens(device: torch.device) -> int:
    """Give the most tokens that a batch's rows start with on this device."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_TOKEN
    return CPU_BATCH_TOKENS


def in_batches(work: Sequence[Asked], most_tokens: int, *, shares_starts: bool, pads: bool) -> Iterator[Batch]:
    """Yield every context once. One whose rows are longer than `most_tokens` is a batch of its own."""
    runs = itertools.groupby(work, key=_lane if shares_starts else lambda asked: asked[0].number)
    alike: dict[Hashable, list[list[Asked]]] = defaultdict(list)
    for _, run in runs:
        lane = list(run)
        alike[tuple(map(_rough_shape if pads else _shape, lane))].append(lane)
    for lanes in alike.values():
        size = max(most_tokens // max(context.row_length for context, _ in lanes[0]), 1)
        for first in range(0, len(lanes), size):
            yield from itertools.starmap(Batch.of, zip(*lanes[first : first + size], strict=True))


def _lane(asked: Asked) -> int:
    context, branches = asked
    return branches[0].example if context.block is None else context.block


def _shape(asked: Asked) -> Hashable:
    context, branches = asked
    return len(context.ids), *((branch.cut, len(branch.query), len(branch.answer)) for branch in branches)


def _rough_shape(asked: Asked) -> Hashable:
    context, branches = asked
    unfilled = context.row_length - branches[-1].cut
    return len(branches), context.row_length, LENGTH_CLASSES * unfilled // context.row_length
