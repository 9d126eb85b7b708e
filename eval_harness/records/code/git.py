"""Asking git which files of a folder it does not ignore."""

import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from ...errors import UsageError

# A hook that calls us has set these, and they would point git at another repository than the folder's own.
_OF_THE_CALLER = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def unignored_files(folder: Path, skipped: Counter[str]) -> tuple[list[Path], list[Path]]:
    """List the files below `folder` that match no ignore rule, and the submodules and other repositories in it.

    Git is shown an empty index. So a file that was committed before its rule was written is ignored too, and git has
    no reason to start a program that the repository's config names.
    """
    above = [folder.resolve(), *folder.resolve().parents]
    with tempfile.TemporaryDirectory() as scratch:
        env = {name: value for name, value in os.environ.items() if name not in _OF_THE_CALLER}
        env["GIT_INDEX_FILE"] = os.path.join(scratch, "no-index")
        if not any(map(_is_repository, above)):
            # An empty repository elsewhere lets git read the .gitignore files of a folder that has none.
            _git(folder, env, "init", "--bare", "--quiet", "--template=", scratch)
            top = next((each for each in reversed(above) if os.path.isfile(each / ".gitignore")), above[0])
            env |= {"GIT_DIR": scratch, "GIT_WORK_TREE": str(top)}
        listing = _git(folder, env, "ls-files", "-z", "--others", "--exclude-standard")
    skipped.update("unreadable" for _ in listing.stderr.splitlines())  # Git warns of each folder that it cannot open.
    names = listing.stdout.decode(errors="replace").split("\0")[:-1]
    files = [folder / name for name in names if not name.endswith("/")]
    return files, [folder / name for name in names if name.endswith("/") and name != "./"]


def _is_repository(folder: Path) -> bool:
    """In a submodule or a worktree, `.git` is a file."""
    return os.path.isfile(folder / ".git") or os.path.isfile(folder / ".git" / "HEAD")


def _git(folder: Path, env: dict[str, str], *words: str) -> subprocess.CompletedProcess[bytes]:
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=", *words]
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise UsageError("--repo needs git, to leave out the files that it ignores. Install git.") from None
    if done.returncode:
        reason = " ".join(done.stderr.decode(errors="replace").split())
        raise UsageError(f"--repo: git cannot say which files it ignores in {folder}. It says: {reason}")
    return done
