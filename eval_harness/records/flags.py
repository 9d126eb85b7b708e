"""The flags that say how to read a user's records. Every command that reads them takes these."""

import os
from collections.abc import Mapping
from typing import Any, Self

from ..flags import Flags, flag
from ..storage.atomic import StrPath
from .columns import Columns
from .sources import Data


class ReadingFlags(Flags):
    split: str | None = None
    subset: str | None = None
    context_column: str | None = None
    question_column: str | None = None
    answer_column: str | None = None
    evidence_column: str | None = None
    question_first: bool = False

    @classmethod
    def of_keywords(cls, given: Mapping[str, Any]) -> Self:
        if unknown := given.keys() - cls.model_fields.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return cls.pick(given)

    def columns(self, *, optional: bool = False) -> Columns:
        named = {part: getattr(self, f"{part}_column") for part in ("context", "question", "answer", "evidence")}
        return Columns(**named, question_first=self.question_first, optional=optional)

    def open(self, source: StrPath) -> Data:
        return Data(os.fspath(source), self.columns(), self.split, self.subset)

    def as_words(self) -> list[str]:
        """Spell those that are given as on a command line."""
        words: list[str] = []
        for keyword in ReadingFlags.model_fields:
            if value := getattr(self, keyword):
                words += [flag(keyword)] if value is True else [flag(keyword), value]
        return words
