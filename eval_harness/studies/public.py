"""A study's settings as strangers may see them. What a user's records and their columns are called is private too."""

from collections.abc import Mapping
from typing import Any, get_args

from distgen_hf.tasks.episodic import Filler

from ..probing.rows.fillers import FILLERS

NOT_NAMED = "not published"
_OF_RECORDS = (
    "data",
    "repo",
    "split",
    "subset",
    "context_column",
    "question_column",
    "answer_column",
    "evidence_column",
)


def without_record_names(settings: Mapping[str, Any], within: str = "") -> dict[str, Any]:
    """Hide the names of records and of a user's own filler, at any depth and under dotted keys too."""

    def public(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return without_record_names(value, key)
        if value is not None and key.rpartition(".")[2] in _OF_RECORDS:
            return NOT_NAMED
        if f"{within}.{key}".endswith(("task.filler", "train.filler")) and isinstance(value, str):
            return value if value.lower() in (*FILLERS, *get_args(Filler)) else NOT_NAMED
        return [public(key, each) for each in value] if isinstance(value, list) else value

    return {key: public(key, value) for key, value in settings.items()}
