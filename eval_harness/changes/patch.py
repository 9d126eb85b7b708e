import contextlib
from collections.abc import Iterator
from typing import Any

from ..errors import UsageError
from .change import ModelChange, users_function


class Patch(ModelChange):
    """Run the model under a function of yours, which takes the model and returns a context manager."""

    key, values, runs_users_code = "patch", "FILE.py:NAME", True

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self._function, self._identity = users_function(value, "press.py:evict")

    def identity(self) -> str:
        return self._identity

    @contextlib.contextmanager
    def applied(self, model: Any) -> Iterator[None]:
        if not isinstance(patched := self._function(model), contextlib.AbstractContextManager):
            raise UsageError(f"the patch {self._identity} must return a context manager, which undoes it at the end.")
        with patched:
            yield
