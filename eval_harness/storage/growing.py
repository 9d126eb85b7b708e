"""A long file that is written in order, and that the same command goes on with after a stop."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from ..errors import UsageError
from .atomic import partial_of
from .folder import OutputFolder
from .manifests import Manifest, Stored

SAVE_EVERY = 2.0  # seconds


class Saved(Stored):
    bytes: int = 0  # that are on disk
    state: dict[str, Any] = {}  # of their writer


class GrowingManifest(Manifest):
    saved: Saved | None = None


class GrowingFile:
    def __init__(self, folder: OutputFolder[Any], file: BinaryIO) -> None:
        self._folder, self._file, self._saved_at = folder, file, time.monotonic()
        saved = folder.manifest.saved
        if not saved or file.seek(0, os.SEEK_END) < saved.bytes:
            saved = Saved()
        self.state: dict[str, Any] = saved.state
        file.truncate(saved.bytes)
        file.seek(saved.bytes)

    def append(self, content: bytes, state: Mapping[str, Any]) -> None:
        self._file.write(content)
        if time.monotonic() - self._saved_at >= SAVE_EVERY:
            self._file.flush()
            os.fsync(self._file.fileno())
            self._folder.note(saved=Saved(bytes=self._file.tell(), state=dict(state)))
            self._saved_at = time.monotonic()


@contextlib.contextmanager
def growing_file(folder: OutputFolder[Any], name: str) -> Iterator[GrowingFile]:
    """It takes its name once the block has ended well. Bad input leaves nothing of it."""
    path = partial_of(folder.path / f"{name}.growing")
    try:
        with path.open("a+b") as file:
            yield GrowingFile(folder, file)
            file.seek(0)
            folder.write(name, file)
    except UsageError:
        path.unlink()
        raise
    folder.note(saved=None)
    path.unlink()
