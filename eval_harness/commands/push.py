"""Publishing a folder."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from distgen_hf.hub.access import HubError
from distgen_hf.hub.publish import publish

from ..analysis import metric_path
from ..errors import UsageError, as_usage_error
from ..progress import progress_bars
from ..storage.atomic import StrPath
from ..studies.plugins import KEPT
from .bundles import bundle


@dataclass(frozen=True)
class Pushed:
    kind: str  # model, dataset, metric or results
    files: dict[str, int]  # each name in the repository, and its size in bytes
    url: str | None  # None after a dry run


def push(
    folder: StrPath, repo_id: str, *, private: bool = False, dry_run: bool = False, run_code: bool = False
) -> Pushed:
    """Check that a model, dataset or results folder loads, and publish it as one commit.

    The word `metric` in place of a folder publishes the `evaluate` module as a Space. A dry run needs no login
    and no network. Results hold no code. A model takes its plug-in's whole files along, which are named on standard
    error before the upload. That code is read and never run, unless you give `run_code`. It is then run once in a new
    process, in a dry run too, to check that it gives the trained model's logits without distgen.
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
        made = bundle(source, repo_id, Path(scratch), run_code=run_code)
        sizes = {
            name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in made.files.items()
        }
        if code := [name for name in made.files if name.startswith(f"{KEPT}/")]:
            with progress_bars(True) as bars:
                bars.say(f"Everyone who can see {repo_id} will be able to read all of {', '.join(code)}.")
        url = None if dry_run else publish(made, repo_id, private=private)
    return Pushed(made.kind, sizes, url)
