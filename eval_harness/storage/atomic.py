"""Writing files so that a crash or a full disk loses nothing."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import UsageError

StrPath = str | os.PathLike[str]
Content = str | bytes | Iterable[bytes]


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError, FileNotFoundError) as error:
        raise UsageError(f"cannot make the folder {path}: {error.strerror}. Choose another --out.") from None


def default_folder(command: str, subject: str, digest: str) -> Path:
    """Name a folder of its own for each command, so that repeating one continues it."""
    return Path("results", "-".join([command, re.sub(r"[^\w.-]+", "-", subject), digest]))


def write_file(path: Path, content: Content) -> None:
    """The file holds its old content or the new one, never a part. Writers of one path must hold a lock."""
    with staged_file(path, content):
        pass


@contextlib.contextmanager
def staged_file(path: Path, content: Content) -> Iterator[Path]:
    """The whole content on disk, in a file that takes the place of `path` once the block has ended well."""
    partial = partial_of(path)
    try:
        with partial.open("wb") as file:
            content = content.encode() if isinstance(content, str) else content
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def is_partial(path: Path) -> bool:
    return path.match(".*.partial")
