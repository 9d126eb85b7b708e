"""Writing files so that a crash or a full disk loses nothing."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import UsageError

StrPath = str | os.PathLike[str]


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError, FileNotFoundError) as error:
        raise UsageError(f"cannot make the folder {path}: {error.strerror}. Choose another --out.") from None


def write_file(path: Path, content: str | bytes | Iterable[bytes]) -> None:
    """The file holds its old content or the new one, never a part. Writers of one path must hold a lock."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            content = content.encode() if isinstance(content, str) else content
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which takes the place of `path` once the block has ended well."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    make_folder(partial)
    try:
        yield partial
        for written in filter(Path.is_file, partial.rglob("*")):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        shutil.rmtree(path, ignore_errors=True)
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
