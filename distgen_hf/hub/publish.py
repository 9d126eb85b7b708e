"""Publishing a set of files to the Hub as one commit."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard, errors, get_token
from huggingface_hub.utils import disable_progress_bars
from yaml import YAMLError

from .access import LOG_IN, HubError, explaining

# What a repository may hold and still count as empty: what the Hub's own form puts into a new one.
_BOILERPLATE = re.compile(r"\.gitattributes|README\.md|LICEN[CS]E(\.\w+)?|index\.html|style\.css")


class Repository:
    """The files that a repository holds before the commit."""

    def __init__(self, api: HfApi, repo_id: str, repo_type: str) -> None:
        self._api, self._id, self._type = api, repo_id, repo_type
        info: Any = api.repo_info(repo_id, repo_type=repo_type)
        self.info = info
        self.files: list[str] = [file.rfilename for file in self.info.siblings or []]

    @property
    def content(self) -> list[str]:
        return [name for name in self.files if not _BOILERPLATE.fullmatch(name)]

    def record(self, name: str) -> dict[str, Any]:
        """A JSON file's mapping, or an empty one if there is none."""
        if name not in self.files:
            return {}
        with disable_progress_bars():
            path = self._api.hf_hub_download(self._id, name, repo_type=self._type, revision=self.info.sha)
        try:
            record = json.loads(Path(str(path)).read_bytes())
        except ValueError:
            return {}
        return record if isinstance(record, dict) else {}

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self.files if re.fullmatch(pattern, name)]


@dataclass(frozen=True)
class Bundle:
    kind: str
    repo_type: str
    files: Mapping[str, Path | bytes]
    # The files of an earlier version that must not outlive it, or None if the repository holds no earlier version.
    earlier: Callable[[Repository], Iterable[str] | None]


def publish(bundle: Bundle, repo_id: str, *, private: bool) -> str:
    """Create the repository if need be, commit the files, and return its URL.

    An earlier version's files that are not in this one are deleted in the same commit, so that stale weights or
    splits cannot be loaded. All other files stay. A repository that holds something else is refused.
    """
    if get_token() is None:
        raise HubError(f"you are not logged in to the Hub. {LOG_IN}")
    api, repo_type = HfApi(), bundle.repo_type
    with explaining(repo_id, repo_type), _with_the_hubs_reason(repo_id):
        _validate_card(bundle)
        is_new = not api.repo_exists(repo_id, repo_type=repo_type)
        sdk = "static" if repo_type == "space" else None
        url = api.create_repo(repo_id, repo_type=repo_type, private=private or None, exist_ok=not is_new, space_sdk=sdk)
        try:
            _commit(api, bundle, url.repo_id, private=private)
        except BaseException:
            if is_new:
                _delete_if_empty(api, url.repo_id, repo_type)
            raise
    return str(url)


def _validate_card(bundle: Bundle) -> None:
    """Ask the Hub before anything is created."""
    if (card := bundle.files.get("README.md")) is None:
        return
    try:
        RepoCard((card.read_bytes() if isinstance(card, Path) else card).decode()).validate(bundle.repo_type)
    except (ValueError, YAMLError) as error:
        raise HubError(f"the Hub refuses the top of README.md: {' '.join(str(error).split())[:300]}") from None


def _commit(api: HfApi, bundle: Bundle, repo_id: str, *, private: bool) -> None:
    held = Repository(api, repo_id, bundle.repo_type)
    if private and not held.info.private:
        raise HubError(f"{repo_id} exists and is public. Make it private on the Hub, or choose another id.")
    earlier = bundle.earlier(held)
    if earlier is None and (others := held.content):
        problem = f"holds {others[0]}, and no {bundle.kind} from distgen that this push would update"
        raise HubError(f"{repo_id} {problem}. Choose another id.")
    stale = sorted(set(earlier or ()).intersection(held.files))
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(name, content) for name, content in bundle.files.items()),
        *(CommitOperationDelete(name) for name in stale if name not in bundle.files),
    ]
    api.create_commit(repo_id, operations, repo_type=bundle.repo_type, commit_message="Publish with distgen")


def _delete_if_empty(api: HfApi, repo_id: str, repo_type: str) -> None:
    """A commit whose reply was lost may have gone through. If this fails too, the first error is the one to tell."""
    with contextlib.suppress(errors.HTTPError):
        if not Repository(api, repo_id, repo_type).content:
            api.delete_repo(repo_id, repo_type=repo_type)


@contextlib.contextmanager
def _with_the_hubs_reason(repo_id: str) -> Iterator[None]:
    try:
        yield
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        reason = f" It said: {error.server_message}" if error.server_message else ""
        if status == 401:
            raise HubError(f"the Hub did not accept your token. {LOG_IN}") from None
        if status == 403:
            problem = f"you have no permission to write to {repo_id}"
            raise HubError(f"{problem}. Use a write token of its owner.{reason}") from None
        advice = " Try again later." if status >= 500 else ""
        raise HubError(f"the Hub refused {repo_id}, with status {status}.{advice}{reason}") from None
