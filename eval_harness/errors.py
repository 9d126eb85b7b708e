"""The mistakes that are a user's to mend, as opposed to bugs."""

import contextlib
from collections.abc import Iterator


class UsageError(ValueError):
    """Bad input. The message names the place, the value and what would work; the command exits with status 2."""


class Damaged(UsageError):
    """A stored file that is not as it was written."""

    def __init__(self, path: object, remedy: str = "Repeat the command that made it.") -> None:
        super().__init__(path, remedy)

    def __str__(self) -> str:
        return "{} is damaged, or was changed since distgen wrote it. {}".format(*self.args)


@contextlib.contextmanager
def at_place(place: str) -> Iterator[None]:
    """Put the place, if there is one, before the message of a `UsageError`."""
    try:
        yield
    except UsageError as error:
        if not place:
            raise
        raise UsageError(f"{place}: {error}") from None


@contextlib.contextmanager
def as_usage_error(*kinds: type[Exception]) -> Iterator[None]:
    """Treat these errors, which `distgen_hf` words for users too, as a `UsageError`."""
    try:
        yield
    except kinds as error:
        raise UsageError(str(error)) from None


class Halted(Exception):
    """Going on with a probe would give wrong numbers, or none. What was scored is kept."""


class ContextExceeded(Halted):
    """A server cut a prompt, or stopped a reply, at the end of its context."""


class RowRefused(UsageError):
    """A server takes a short prompt, but not a row of the probe."""
