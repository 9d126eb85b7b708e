"""The output folder of any command.

with output_folder(out, "probe") as folder, folder.locked(say):
    ...                               refuse it if `folder.manifest` is of another experiment
    folder.begin(manifest)            before any result, so that the same command knows the folder again
    ...                               do what is missing
    folder.finish(facts, files)       with a checksum of each file
"""

import contextlib
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import UsageError
from .atomic import StrPath, make_folder
from .migrate import migrate
from .records import checksum, has_checksum, read_record, write_record

MANIFEST = "manifest.json"
Manifest = dict[str, Any]
# In a folder without a manifest, these are someone else's.
_OUR_NAMES = (
    *("study.yaml", "runs", "items.jsonl", "results.csv", "summary.csv", "training.csv", "report.html"),
    *("distances.csv", "against.csv", "problems.csv", "attention.csv", "compare.csv"),
)


class OutputFolder:
    def __init__(self, path: Path, kind: str, *, kept: bool = True) -> None:
        self.path, self.kind = path, kind
        self.kept = kept  # False for the scratch folder of a call without `out`
        self.manifest: Manifest = {}  # as it is on disk, while the lock is held

    @contextlib.contextmanager
    def locked(self, say: Callable[[str], None]) -> Iterator[None]:
        """Make the folder, hold it against other commands, and read its manifest."""
        with lock(self.path, lambda: say(f"Waiting for another command that is writing to {self.path}.")):
            self.manifest = self.read_manifest()
            yield

    def begin(self, manifest: Manifest) -> None:
        """Record what is about to be written. The files so far lose their checksums, since they are now out of date."""
        self._save(manifest | {"finished": False, "checksums": {}})

    @contextlib.contextmanager
    def attempt(self, manifest: Manifest) -> Iterator[None]:
        """`begin`, for input that may yet turn out to be bad. The folder is then left as it was."""
        before, was_empty = self.manifest, not self.contents()
        self.begin(manifest)
        try:
            yield
        except UsageError:
            if was_empty:
                shutil.rmtree(self.path, ignore_errors=True)
            elif before:
                write_record(self.path / MANIFEST, before)
            else:
                (self.path / MANIFEST).unlink()
            raise

    def note(self, facts: Manifest, files: Iterable[str] = ()) -> None:
        """Add to the manifest, with the checksums of these files."""
        checksums = self.manifest.get("checksums", {}) | {name: checksum(self.path / name) for name in files}
        self._save(self.manifest | facts | {"checksums": checksums})

    def finish(self, facts: Manifest, files: Iterable[str]) -> None:
        self.note(facts | {"finished": True}, files)

    def is_intact(self, name: str) -> bool:
        return has_checksum(self.path / name, self.manifest.get("checksums", {}).get(name))

    def contents(self) -> list[str]:
        """The names in the folder, besides our lock and what a killed command left half written."""
        return [path.name for path in self.path.iterdir() if path.name != ".lock" and path.suffix != ".partial"]

    def _save(self, manifest: Manifest) -> None:
        write_record(self.path / MANIFEST, {"kind": self.kind} | manifest)
        self.manifest = read_record(self.path / MANIFEST)

    def read_manifest(self) -> Manifest:
        if (self.path / MANIFEST).is_file():
            manifest = load_manifest(self.path)
            if (kind := manifest.get("kind")) != self.kind:
                raise UsageError(f"{self.path} holds {kind} results, not {self.kind} results. Choose another --out.")
            return manifest
        for name in _OUR_NAMES:
            if (self.path / name).exists():
                raise UsageError(f"{self.path} holds a {name} that would be overwritten. Choose another --out.")
        return {}


def load_manifest(folder: Path) -> Manifest:
    return migrate(read_record(folder / MANIFEST))


@contextlib.contextmanager
def output_folder(out: StrPath | None, kind: str) -> Iterator[OutputFolder]:
    """The folder `out`, or else a scratch folder that lasts as long as the block."""
    if out is not None:
        yield OutputFolder(Path(out).expanduser(), kind)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield OutputFolder(Path(scratch), kind, kept=False)


@contextlib.contextmanager
def lock(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Make the folder and hold it. A dead process holds no lock."""
    make_folder(folder)
    held = FileLock(folder / ".lock")
    try:
        held.acquire(blocking=False)
    except Timeout:
        on_wait()
        held.acquire()
    try:
        yield
    finally:
        held.release()


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("distgen-hf", "torch", "transformers", "accelerate", "datasets", "numpy"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "not installed"
    return versions
