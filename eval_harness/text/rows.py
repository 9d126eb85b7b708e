"""Rows that share a context: what the layout makes, and what a back end scores."""

from dataclasses import dataclass
from typing import Any

from .tokens import Ids


@dataclass(frozen=True)
class Branch:
    """One row: the context up to `cut`, the query, the answer, and then the rest of the context."""

    example: int
    distance: int | None  # None for a control, whose source is not in the context
    source_span: tuple[int, int] | None
    cut: int
    query: Ids
    answer: Ids

    @property
    def answer_start(self) -> int:
        return self.cut + len(self.query)


@dataclass(frozen=True)
class Context:
    number: int
    ids: Ids
    branches: list[Branch]
    candidates: list[Ids]  # the answers to all the sources in it, in order

    def row(self, branch: Branch) -> Ids:
        return self.ids[: branch.cut] + branch.query + branch.answer + self.ids[branch.cut :]

    def inputs(self, branch: Branch) -> dict[str, Any]:
        """What anyone needs to check the row's score. Spans are half-open."""
        return {
            "input_ids": self.row(branch),
            "source_span": branch.source_span,
            "query_span": (branch.cut, branch.answer_start),
            "answer_span": (branch.answer_start, branch.answer_start + len(branch.answer)),
        }
