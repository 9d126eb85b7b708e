"""The output folder of any command.

with output_folder(out, ProbeManifest) as folder, folder.locked(say):
    ...                               refuse it if `folder.manifest` is of another experiment
    folder.begin(name=...)            before any result, so that the same command knows the folder again
    folder.write(name, content)       what is missing
    folder.finish()

The manifest has a checksum of each file that we wrote. Any other file is somebody's own, and is never replaced.
"""

import contextlib
import itertools
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, Generic, TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from ..errors import Damaged, UsageError
from .atomic import Content, StrPath, is_partial, make_folder, staged_file
from .json_files import START_AGAIN, checksum, differences, has_checksum, read_record, write_record
from .keeping import make_way, staged_folder
from .manifests import Manifest
from .migrate import migrate

MANIFEST, LOCK = "manifest.json", ".lock"
M = TypeVar("M", bound=Manifest)


class OutputFolder(Generic[M]):
    def __init__(self, path: Path, kind: type[M], *, kept: bool = True, only_redrawn: bool = False) -> None:
        self.path = path
        self.kept = kept  # False for the scratch folder of a call without `out`
        self.manifest = kind()  # as it is on disk, while the lock is held
        self._only_redrawn = only_redrawn  # so the folder need not be able to continue
        self._is_new = not path.exists()

    @property
    def is_ours(self) -> bool:
        """Whether a command has begun to write here."""
        return (self.path / MANIFEST).is_file()

    @contextlib.contextmanager
    def locked(self, say: Callable[[str], None]) -> Iterator[None]:
        """Make the folder, hold it against other commands, and read its manifest."""
        if self.is_ours:
            self.read()  # so that a folder that is refused does not even get a lock
        with lock(self.path, lambda: say(f"Waiting for another command that is writing to {self.path}.")):
            self.manifest = self.read()
            yield

    def read(self) -> M:
        """Read the manifest as it is now. A folder that is not for this kind of results is refused."""
        kind = type(self.manifest)
        if self.is_ours:
            stored = stored_manifest(self.path)
            if (held := stored.get("kind")) != self.manifest.kind:
                raise UsageError(
                    f"{self.path} holds {held} results, not {self.manifest.kind} results. Choose another --out."
                )
            manifest = parse_manifest(kind, stored, self.path)
            if not (manifest.can_continue or self._only_redrawn):
                problem = f"{self.path} was stored by a release too early for this one to continue it"
                raise UsageError(f"{problem}. It still opens, and nothing was changed. Choose another --out.")
            return manifest
        if taken := [name for name in kind.reserved if (self.path / name).exists()]:
            raise UsageError(f"{self.path} holds a {taken[0]} that would be overwritten. Choose another --out.")
        return kind()

    def refuse_changes(self, there: Any, here: Any) -> None:
        """Raise a `UsageError` if the folder's record of its experiment, `there`, is not this command's."""
        if self.is_ours and (gaps := differences(there, here)):
            raise self.holds_another(gaps[0])

    def holds_another(self, difference: str) -> UsageError:
        problem = f"{self.path} holds another {self.manifest.kind} ({difference[:200]})"
        return UsageError(f"{problem}. Choose another --out, or delete it.")

    def begin(self, **facts: Any) -> None:
        """Record what is about to be written. The files so far are now out of date."""
        outdated = self.manifest.outdated | self.manifest.checksums
        self.note(**{"versions": package_versions()} | facts, finished=False, checksums={}, outdated=outdated)

    @contextlib.contextmanager
    def attempt(self, **facts: Any) -> Iterator[None]:
        """Do as `begin`, for input that may yet turn out to be bad. The folder is then left as it was."""
        before = self.manifest.model_copy() if self.is_ours else None
        self.begin(**facts)
        try:
            yield
        except UsageError:
            if before:
                write_record(self.path / MANIFEST, before.model_dump())
            else:
                self._undo()
            raise

    def write(self, name: str, content: Content) -> None:
        """The manifest knows the old content and the new before the one replaces the other, in case of a kill."""
        make_folder((path := self.path / name).parent)
        with staged_file(path, content) as staged:
            checksums, outdated, new = self.manifest.checksums, self.manifest.outdated, checksum(staged)
            if old := make_way(path, [new, checksums.get(name), outdated.get(name)]):
                outdated = outdated | {name: old}
            self.note(checksums=checksums | {name: new}, outdated=outdated)

    def note(self, files: Iterable[str] = (), /, **facts: Any) -> None:
        """Set fields of the manifest. `files` are up to date, and came there otherwise than by `write`."""
        for field, value in facts.items():
            setattr(self.manifest, field, value)
        self.manifest.checksums = self.manifest.checksums | {name: checksum(self.path / name) for name in files}
        write_record(self.path / MANIFEST, self.manifest.model_dump())

    def finish(self, files: Iterable[str] = (), /, **facts: Any) -> None:
        """Do as `note`, and mark the folder finished."""
        files = list(files)
        current = {*files, *self.manifest.checksums}
        outdated = {name: old for name, old in self.manifest.outdated.items() if name not in current}
        self.note(files, **facts, finished=True, outdated=outdated)

    def keep_copy(self, others: Iterable[str]) -> Path:
        """Copy the manifest, the files that it knows and any `others` to a new folder under `earlier`, and name it."""
        names = {MANIFEST, *self.manifest.checksums, *others}
        targets = (self.path / "earlier" / str(number) for number in itertools.count(1))
        target = next(target for target in targets if not target.exists())
        with staged_folder(target) as staged:
            for path in self.path.iterdir():
                if path.name in names and path.is_file():
                    shutil.copy2(path, staged)
        return target

    def is_intact(self, name: str) -> bool:
        return has_checksum(self.path / name, self.manifest.checksums.get(name))

    def contents(self) -> list[str]:
        """List the names in the folder, besides our lock and what a killed command left half written."""
        return [path.name for path in self.path.iterdir() if path.name != LOCK and not is_partial(path)]

    def _undo(self) -> None:
        """Remove what a first command has written, and the folders that this leaves empty."""
        written = [self.path / name for name in self.manifest.checksums if self.is_intact(name)]
        for path in [*written, self.path / MANIFEST, self.path / LOCK]:
            with contextlib.suppress(OSError):  # Windows does not let go of a lock that is held
                path.unlink()
        for folder in [*({path.parent for path in written} - {self.path}), *([self.path] if self._is_new else [])]:
            with contextlib.suppress(OSError):
                folder.rmdir()


def stored_manifest(folder: Path) -> dict[str, Any]:
    return migrate(read_record(folder / MANIFEST), folder)


def parse_manifest(kind: type[M], stored: dict[str, Any], folder: Path) -> M:
    try:
        return kind.model_validate(stored)
    except ValidationError:
        raise Damaged(folder / MANIFEST, START_AGAIN) from None


@contextlib.contextmanager
def output_folder(out: StrPath | None, kind: type[M]) -> Iterator[OutputFolder[M]]:
    """Give the folder `out`, or else a scratch folder that lasts as long as the block."""
    if out is not None:
        yield OutputFolder(Path(out).expanduser(), kind)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield OutputFolder(Path(scratch), kind, kept=False)


@contextlib.contextmanager
def lock(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Make the folder and hold it. A dead process holds no lock."""
    make_folder(folder)
    held = FileLock(folder / LOCK)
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
