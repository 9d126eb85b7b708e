"""Which files of a repository are read. Nothing in it is ever imported or run, and no link is followed."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from ...errors import UsageError
from ...storage.text import with_newlines
from .languages import BY_SUFFIX

MAX_FILES, MAX_FILE_BYTES = 200_000, 2**20
LONGEST_MEAN_LINE = 200  # characters. Past that, a file is minified
_GENERATED_NAME = re.compile(r"\.min\.\w+$|_pb2(_grpc)?\.py$|\.pb\.\w+$")
_GENERATED_HEADER = re.compile(r"do not edit|@generated|auto(matically|-)? ?generated", re.IGNORECASE)
Ignored = list[tuple[Path, GitIgnoreSpec]]  # each .gitignore above a place, with its folder


class Skipped(Exception):
    """Its text completes "3 files that are ..."."""


def code_files(root: Path, skipped: Counter[str]) -> list[Path]:
    if not root.is_dir():
        raise UsageError(f"--repo {root}: is not a folder.")
    found = []
    for path in _walk(root, [], skipped):
        found.append(path)
        if len(found) > MAX_FILES:
            raise UsageError(f"--repo {root}: is past the limit of {MAX_FILES:,} files of code. Name a folder in it.")
    return found


def _walk(folder: Path, ignored: Ignored, skipped: Counter[str]) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        if (rules := folder / ".gitignore").is_file() and not rules.is_symlink():
            ignored = [*ignored, (folder, _read_rules(rules))]
    except OSError:
        skipped["unreadable"] += 1
        return
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        is_wanted = is_folder or path.suffix in BY_SUFFIX or entry.is_symlink()
        if not is_wanted or entry.name == ".git" or _is_ignored(path, is_folder, ignored):
            continue
        if entry.is_symlink():
            skipped["links"] += 1
        elif is_folder and (entry.name == "node_modules" or os.path.exists(path / "pyvenv.cfg")):
            skipped["folders of installed packages"] += 1
        elif is_folder:
            yield from _walk(path, ignored, skipped)
        elif entry.stat().st_size > MAX_FILE_BYTES:
            skipped["too large"] += 1
        elif not os.access(path, os.R_OK):
            skipped["unreadable"] += 1
        elif entry.is_file():
            yield path


def _read_rules(path: Path) -> GitIgnoreSpec:
    """As in git, a line that is no pattern matches nothing."""
    lines = []
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        with contextlib.suppress(ValueError, re.error):
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return GitIgnoreSpec.from_lines(lines)


def _is_ignored(path: Path, is_folder: bool, ignored: Ignored) -> bool:
    """As in git, the nearest file that has a rule for it decides."""
    for folder, rules in reversed(ignored):
        name = path.relative_to(folder).as_posix()
        if (verdict := rules.check_file(f"{name}/" if is_folder else name).include) is not None:
            return verdict
    return False


def read_code(path: Path) -> bytes:
    """Give its text as UTF-8 with plain line endings, or raise `Skipped`."""
    try:
        text = with_newlines(path.read_bytes().decode("utf-8-sig"))
    except UnicodeError:
        raise Skipped("binary, or not UTF-8") from None
    if "\0" in text:
        raise Skipped("binary, or not UTF-8")
    is_minified = len(text) > LONGEST_MEAN_LINE * (text.count("\n") + 1)
    header = "\n".join(text[:1000].splitlines()[:10])
    if is_minified or _GENERATED_NAME.search(path.name) or _GENERATED_HEADER.search(header):
        raise Skipped("generated")
    return text.encode()
