"""The flags that say how to read a user's records. Every command that reads them takes these."""

import os
from collections.abc import Mapping
from typing import Any, Self

from pydantic import field_validator

from ..errors import UsageError
from ..flags import Flags
from ..keywords import flag
from ..storage.atomic import StrPath
from .code.repository import Repository
from .columns import Columns
from .sources import Data


class ReadingFlags(Flags):
    repo: str | None = None  # a folder of code, in place of a file of records
    split: str | None = None
    subset: str | None = None
    context_column: str | None = None
    question_column: str | None = None
    answer_column: str | None = None
    evidence_column: str | None = None
    question_first: bool = False

    @field_validator("repo", mode="before")
    @classmethod
    def _repo_as_text(cls, given: Any) -> Any:
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    @classmethod
    def of_keywords(cls, given: Mapping[str, Any]) -> Self:
        if unknown := given.keys() - cls.model_fields.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return cls.pick(given)

    def columns(self, *, optional: bool = False) -> Columns:
        named = {part: getattr(self, f"{part}_column") for part in ("context", "question", "answer", "evidence")}
        return Columns(**named, question_first=self.question_first, optional=optional)

    def open(self, source: StrPath | None) -> Data:
        """Open the repository, or else the records in `source`."""
        if self.repo is not None:
            if source is not None or len(self.as_words()) > 2:
                raise UsageError(
                    "--repo takes the place of a file of records, and of the flags that say how to read one."
                )
            return Repository(self.repo)
        if source is None:
            raise UsageError("name a file of records, or a folder of code with --repo.")
        return Data(os.fspath(source), self.columns(), self.split, self.subset)

    def as_words(self) -> list[str]:
        """Spell those that are given as on a command line."""
        words: list[str] = []
        for keyword in ReadingFlags.model_fields:
            if value := getattr(self, keyword):
                words += [flag(keyword)] if value is True else [flag(keyword), value]
        return words
