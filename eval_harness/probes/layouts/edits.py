"""Changes to the text of a context, which make the conditions of an explanation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...text.rows import Context
from ...text.tokens import Ids


def up_to_last_query(context: Context) -> Context:
    return replace(context, ids=context.ids[: max(branch.cut for branch in context.branches)])


def each_source_alone(context: Context, blanks: Sequence[Ids]) -> Iterator[Context]:
    """Yield a context for each example, in which the `blanks` take the place of all facts but its own."""
    sources = {branch.source_span: branch.example for branch in context.branches if branch.source_span}
    for source in sorted(sources):  # so that each context starts like the one before it for as long as it can
        ids = list(context.ids)
        for span, blank in zip(context.spans, blanks, strict=True):
            if span != source:
                ids[slice(*span)] = blank
        branches = [branch for branch in context.branches if branch.example == sources[source]]
        value = context.candidates[context.spans.index(source)]
        yield replace(context, ids=ids, branches=branches, candidates=[value], spans=[source])
