"""The rows of one curve, and what changes along it besides the distance."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from ...text.rows import Branch, Context


@dataclass(frozen=True)
class Arrangement:
    contexts: list[Context]
    decoys: int  # other sources that were placed before every query
    look_alikes: int  # the facts besides those: a filler's, and a key's earlier values
    exposed: list[int]  # the distances at which the source's place says too much about it
    paired: bool = True  # every distance meets the same examples

    def of_examples(self, examples: Collection[int]) -> "Arrangement":
        """Keep the contexts that ask for any of these, numbered afresh. Others' rows must not share them."""
        wanted = set(examples)
        kept = [context for context in self.contexts if context.branches[0].example in wanted]
        return replace(self, contexts=[replace(context, number=number) for number, context in enumerate(kept)])

    def edited(self, edit: Callable[[Context], Iterable[Context]]) -> "Arrangement":
        contexts = (each for context in self.contexts for each in edit(context))
        return replace(self, contexts=[replace(context, number=number) for number, context in enumerate(contexts)])

    def moves_with_distance(self) -> list[str]:
        """The properties of a row whose mean differs between distances that are not exposed, measured in the rows."""
        values: dict[str, dict[int | None, list[int]]] = defaultdict(lambda: defaultdict(list))
        exposed = set(self.exposed)
        for context, branch in sourced_rows(self.contexts):
            if branch.distance not in exposed:
                values["slot"][branch.distance].append(branch.slot or 0)
                values["decoys_between"][branch.distance].append(context.decoys_between(branch))
                values["query_position"][branch.distance].append(branch.cut)
        return [name for name, by_distance in values.items() if len(set(map(fmean, by_distance.values()))) > 1]


def sourced_rows(contexts: list[Context]) -> Iterator[tuple[Context, Branch]]:
    """All rows but the controls."""
    return ((context, branch) for context in contexts for branch in context.branches if branch.source_span)


def count_look_alikes(contexts: list[Context], decoys: int) -> int:
    """In the row that has the fewest."""
    return min(context.visible(branch) for context, branch in sourced_rows(contexts)) - decoys - 1
