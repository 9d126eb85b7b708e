from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .change import RowEdit

if TYPE_CHECKING:
    from ..text.rows import Context
    from ..text.tokens import Tokens


class Repeat(RowEdit):
    """Put the query before the context too, or give the whole prompt twice. The rows get longer by that much."""

    key, values = "repeat", "query|prompt"

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        if value not in ("query", "prompt"):
            raise ValueError("write query or prompt.")

    def edit(self, context: "Context", tokens: "Tokens") -> Iterator["Context"]:
        start = tokens.header_length(context.ids)
        for branch in context.branches:
            before = context.ids[start : branch.cut] if self.value == "prompt" else []
            repeated = before + tokens.question_of(branch.query) + tokens.piece("\n")
            yield replace(context, branches=[branch]).spliced(start, start, repeated)
