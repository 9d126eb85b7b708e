"""The rows of one curve, and what can be guessed in them."""

from collections import defaultdict
from dataclasses import dataclass

from ..text.rows import Branch, Context


@dataclass(frozen=True)
class Arrangement:
    contexts: list[Context]
    decoys: int  # other sources that were placed before every query
    paired: bool  # every distance meets the same examples

    @property
    def look_alikes(self) -> int:
        """The facts besides those that every query faces: a filler's, and a key's earlier values."""
        return min(context.visible(branch) for context, branch in self._sourced()) - self.decoys - 1

    @property
    def exposed(self) -> list[int]:
        """The distances whose source is always the first or always the last, so that it is found without its key."""
        places = defaultdict(set)
        for context, branch in self._sourced():
            if (last := context.visible(branch) - 1) and branch.distance is not None:
                ends = {context.spans[0]: "first", context.spans[last]: "last"}
                places[branch.distance].add(branch.source_span and ends.get(branch.source_span))
        return sorted(distance for distance, seen in places.items() if seen in ({"first"}, {"last"}))

    def _sourced(self) -> list[tuple[Context, Branch]]:
        return [(context, branch) for context in self.contexts for branch in context.branches if branch.source_span]
