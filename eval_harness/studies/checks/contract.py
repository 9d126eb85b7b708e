"""What a check is, and how a list of them is run."""

import difflib
import inspect
import traceback
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

from distgen_hf.model.options import OptionError
from distgen_hf.tasks.task import TaskError


class Broken(Exception):
    """What went wrong, and its likely cause."""


class Fault(NamedTuple):
    check: str
    message: str

    @property
    def way_out(self) -> str:
        return f"If that is by design, give its class `skipped_checks = ({self.check!r},)`."

    def __str__(self) -> str:
        return f"fails the check '{self.check}': {self.message}"


def first_fault(kind: type, checks: Mapping[str, Callable[[], None]]) -> Fault | None:
    """One mistake often fails several checks, of which the first says the most."""
    for name, check in checks.items():
        if name in getattr(kind, "skipped_checks", ()):
            continue
        try:
            check()
        except (Broken, TaskError, OptionError) as error:
            return Fault(name, str(error))
        except Exception as error:  # a plug-in may fail in any way
            return Fault(name, describe_crash(kind, error))
    return None


def describe_crash(kind: type, error: Exception) -> str:
    """Name the last line of the plug-in that the error passed through."""
    files = {member.__code__.co_filename for member in own_members(kind).values() if inspect.isfunction(member)}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    what = f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}"
    if frames:
        return f"`{frames[-1].name}` raised {what}, at {frames[-1].filename}:{frames[-1].lineno}."
    hooks = ", ".join(f"`{name}`" for name, member in own_members(kind).items() if inspect.isfunction(member))
    return f"distgen could not use what was returned ({what}). Check the type and the shape that {hooks} gives."


def own_members(kind: type) -> dict[str, Any]:
    """Give what the class defines, with those of its bases that are not ours or torch's."""
    bases = [base for base in kind.__mro__ if base is kind or not is_built_in(base)]
    return {name: member for base in reversed(bases) for name, member in vars(base).items()}


def is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("distgen_hf", "eval_harness", "torch", "builtins")


def require_known_names(kind: type, known: set[str]) -> None:
    """A misspelt method is never called. One that the class does call is its own helper."""
    members = own_members(kind)
    used = {name for each in members.values() if inspect.isfunction(each) for name in _names_in(each.__code__)}
    inherited = {name for base in kind.__mro__[1:] if is_built_in(base) for name in vars(base)}
    for name in members.keys() - inherited - known - used:
        if not name.startswith("_") and (close := difflib.get_close_matches(name, known - members.keys(), 1, 0.7)):
            raise Broken(f"nothing uses `{name}`. Did you mean `{close[0]}`?")


def _names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))
