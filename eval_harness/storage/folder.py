"""The output folder of any command.

with output_folder(out, "probe") as folder, folder.locked(say):
    ...                               refuse it if `folder.manifest` is of another experiment
    folder.begin(manifest)            before any result, so that the same command knows the folder again
    folder.write(name, content)       what is missing
    folder.finish(facts)

The manifest has the `checksums` of the files that are up to date, and under `outdated` those of our other files. A file
that has neither checksum is somebody's own, and is never replaced.
"""

import contextlib
import itertools
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import UsageError
from .atomic import Content, StrPath, is_partial, make_folder, staged_file
from .keeping import make_way, staged_folder
from .migrate import migrate
from .records import checksum, has_checksum, read_record, write_record

MANIFEST, LOCK = "manifest.json", ".lock"
Manifest = dict[str, Any]
_OF_SCORES = ("results.csv", "summary.csv", "report.html")
# In a folder without a manifest, these may be the command's own input, so it refuses to move them.
_NAMES_BY_KIND = {
    "study": ("study.yaml", "runs", "training.csv", *_OF_SCORES),
    "test": ("runs", *_OF_SCORES),
    "probe": ("items.jsonl", "contexts.jsonl", "compare.csv", *_OF_SCORES),
    "audit": ("distances.csv", "against.csv", "problems.csv", "report.html"),
    "inspection": ("attention.csv", "report.html"),
    "comparison": ("compare.csv", "report.html"),
    "spread": ("train.jsonl",),
    "tuning": (
        *("adapter", "model", "before", "after", "checkpoint.safetensors"),
        *("held_out.jsonl", "compare.csv", "report.html"),
    ),
}


class OutputFolder:
    def __init__(self, path: Path, kind: str, *, kept: bool = True) -> None:
        self.path, self.kind = path, kind
        self.kept = kept  # False for the scratch folder of a call without `out`
        self._is_new = not path.exists()
        self.manifest: Manifest = {}  # as it is on disk, while the lock is held

    @contextlib.contextmanager
    def locked(self, say: Callable[[str], None]) -> Iterator[None]:
        """Make the folder, hold it against other commands, and read its manifest."""
        with lock(self.path, lambda: say(f"Waiting for another command that is writing to {self.path}.")):
            self.manifest = self.read_manifest()
            yield

    def begin(self, manifest: Manifest) -> None:
        """Record what is about to be written. The files so far are now out of date."""
        outdated = self.manifest.get("outdated", {}) | self.manifest.get("checksums", {})
        self._save(manifest | {"finished": False, "checksums": {}, "outdated": outdated})

    @contextlib.contextmanager
    def attempt(self, manifest: Manifest) -> Iterator[None]:
        """`begin`, for input that may yet turn out to be bad. The folder is then left as it was."""
        before = self.manifest
        self.begin(manifest)
        try:
            yield
        except UsageError:
            if before:
                write_record(self.path / MANIFEST, before)
            else:
                self._undo()
            raise

    def write(self, name: str, content: Content) -> None:
        """The manifest knows the old content and the new before the one replaces the other, in case of a kill."""
        make_folder((path := self.path / name).parent)
        with staged_file(path, content) as staged:
            checksums, outdated = self.manifest.get("checksums", {}), self.manifest.get("outdated", {})
            new = checksum(staged)
            if old := make_way(path, [new, checksums.get(name), outdated.get(name)]):
                outdated = outdated | {name: old}
            self._save(self.manifest | {"checksums": checksums | {name: new}, "outdated": outdated})

    def note(self, facts: Manifest, files: Iterable[str] = ()) -> None:
        """Add to the manifest. `files` are up to date, and came there otherwise than by `write`."""
        checksums = self.manifest.get("checksums", {}) | {name: checksum(self.path / name) for name in files}
        self._save(self.manifest | facts | {"checksums": checksums})

    def finish(self, facts: Manifest, files: Iterable[str] = ()) -> None:
        """As `note`."""
        files = list(files)
        current = {*files, *self.manifest["checksums"]}
        outdated = {name: old for name, old in self.manifest.get("outdated", {}).items() if name not in current}
        self.note(facts | {"finished": True, "outdated": outdated}, files)

    def keep_copy(self, others: Iterable[str]) -> Path:
        """Copy the manifest, the files that it knows and any `others` to a new folder under `earlier`, and name it."""
        names = {MANIFEST, *self.manifest.get("checksums", {}), *others}
        targets = (self.path / "earlier" / str(number) for number in itertools.count(1))
        target = next(target for target in targets if not target.exists())
        with staged_folder(target) as staged:
            for path in self.path.iterdir():
                if path.name in names and path.is_file():
                    shutil.copy2(path, staged)
        return target

    def is_intact(self, name: str) -> bool:
        return has_checksum(self.path / name, self.manifest.get("checksums", {}).get(name))

    def contents(self) -> list[str]:
        """The names in the folder, besides our lock and what a killed command left half written."""
        return [path.name for path in self.path.iterdir() if path.name != LOCK and not is_partial(path)]

    def _undo(self) -> None:
        """Remove what a first command has written, and the folders that this leaves empty."""
        written = [self.path / name for name in self.manifest["checksums"] if self.is_intact(name)]
        for path in [*written, self.path / MANIFEST, self.path / LOCK]:
            with contextlib.suppress(OSError):  # Windows does not let go of a lock that is held
                path.unlink()
        for folder in [*({path.parent for path in written} - {self.path}), *([self.path] if self._is_new else [])]:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def _save(self, manifest: Manifest) -> None:
        write_record(self.path / MANIFEST, {"kind": self.kind} | manifest)
        self.manifest = read_record(self.path / MANIFEST)

    def read_manifest(self) -> Manifest:
        if (self.path / MANIFEST).is_file():
            manifest = load_manifest(self.path)
            if (kind := manifest.get("kind")) != self.kind:
                raise UsageError(f"{self.path} holds {kind} results, not {self.kind} results. Choose another --out.")
            return manifest
        for name in _NAMES_BY_KIND.get(self.kind, ()):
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
