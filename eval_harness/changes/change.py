"""What a change to a model is, and what an edit of rows is."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar

from ..errors import UsageError

if TYPE_CHECKING:
    from ..text.rows import Context
    from ..text.tokens import Tokens

CHANGES: dict[str, type["Change"]] = {}


class Change:
    """One setting of a probe, whose flag has its docstring as help. A bad value raises a `ValueError`."""

    key: ClassVar[str]  # its keyword, which makes its flag
    values: ClassVar[str]  # how the help writes the values that it takes

    def __init_subclass__(cls) -> None:
        if "key" in vars(cls):
            CHANGES[cls.key] = cls

    def __init__(self, value: Any) -> None:
        self.value = value

    def identity(self) -> str:
        """Give all that decides its effect, and no local path. A folder refuses a change in it, and it is published."""
        return str(self.value)


class ModelChange(Change):
    runs_users_code: ClassVar[bool] = False  # so saved scores are kept only if the model still gives them

    def configured(self, config: Any) -> Any:
        """Give the model's config as it would be with the change, or raise `ValueError` if it cannot take the change.

        This is called before any weights load, and must leave `config` as it is.
        """
        return config

    def applied(self, model: Any) -> AbstractContextManager[Any]:
        """Change the model for the length of a `with` block, and then leave it as it was found."""
        raise NotImplementedError


class RowEdit(Change):
    def edit(self, context: "Context", tokens: "Tokens") -> Iterable["Context"]:
        """Give contexts that hold the same rows, edited. Each source must stay at exactly its distance."""
        raise NotImplementedError


def parse_changes(given: Mapping[str, Any]) -> list[Change]:
    """Check those of the `given` options that are changes. None stands for no change."""
    changes = []
    for key, kind in CHANGES.items():
        if (value := given.get(key)) is not None:
            try:
                changes.append(kind(value))
            except ValueError as error:
                raise UsageError(f"--{key.replace('_', '-')} {value}: {error}") from None
    return changes
