import contextlib
import hashlib
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import UsageError
from .change import ModelChange


class Patch(ModelChange):
    """Run the model under a function of yours, which takes the model and returns a context manager."""

    key, values, runs_users_code = "patch", "FILE.py:NAME", True

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        if callable(value):
            self._function, self._identity = value, getattr(value, "__name__", type(value).__name__)
            return
        file, _, name = str(value).rpartition(":")
        if not (path := Path(file).expanduser()).is_file():
            raise ValueError("name a Python file and a function in it, as in press.py:evict.")
        try:
            self._function = runpy.run_path(str(path)).get(name)
        except Exception as error:  # a user's file may fail in any way
            raise ValueError(f"running {file} failed with {type(error).__name__}: {error}") from None
        if not callable(self._function):
            raise ValueError(f"{file} defines no function called {name}.")
        self._identity = f"{path.name}:{name} {hashlib.sha256(path.read_bytes()).hexdigest()[:8]}"

    def identity(self) -> str:
        return self._identity

    @contextlib.contextmanager
    def applied(self, model: Any) -> Iterator[None]:
        if not isinstance(patched := self._function(model), contextlib.AbstractContextManager):
            raise UsageError(f"the patch {self._identity} must return a context manager, which undoes it at the end.")
        with patched:
            yield
