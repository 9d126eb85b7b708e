"""Publishing a folder."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from distgen_hf.hub.access import HubError
from distgen_hf.hub.publish import publish

from ..errors import UsageError, as_usage_error
from ..metrics import metric_path
from ..storage.atomic import StrPath
from .bundles import bundle


@dataclass(frozen=True)
class Pushed:
    kind: str  # model, dataset, metric or results
    files: dict[str, int]  # each name in the repository, and its size in bytes
    url: str | None  # None after a dry run


def push(folder: StrPath, repo_id: str, *, private: bool = False, dry_run: bool = False) -> Pushed:
    """Check that a model, dataset or results folder loads, and publish it as one commit.

    The word `metric` in place of a folder publishes the `evaluate` module as a Space. A dry run needs no login
    and no network.
    """
    try:
        validate_repo_id(repo_id)
        named = "/" in repo_id
    except HFValidationError:
        named = False
    if not named:
        raise UsageError(f"{repo_id!r} is not a repository id. Write owner/name, with letters, digits, -, _ and dots.")
    source = Path(folder).expanduser()
    if str(folder) == "metric" and not source.is_dir():
        source = Path(metric_path()).parent
    with tempfile.TemporaryDirectory() as scratch, as_usage_error(HubError):
        made = bundle(source, repo_id, Path(scratch))
        sizes = {
            name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in made.files.items()
        }
        url = None if dry_run else publish(made, repo_id, private=private)
    return Pushed(made.kind, sizes, url)
