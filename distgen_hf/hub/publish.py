"""Publishing a set of files to the Hub as one commit."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token
from huggingface_hub.utils import disable_progress_bars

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
    files, repo_type = bundle.files, bundle.repo_type
    if get_token() is None:
        raise HubError(f"you are not logged in to the Hub. {LOG_IN}")
    api = HfApi()
    with explaining(repo_id, repo_type):
        try:
            sdk = "static" if repo_type == "space" else None
            url = api.create_repo(repo_id, repo_type=repo_type, private=private or None, exist_ok=True, space_sdk=sdk)
            held = Repository(api, url.repo_id, repo_type)
            if private and not held.info.private:
                raise HubError(f"{url.repo_id} exists and is public. Make it private on the Hub, or choose another id.")
            earlier = bundle.earlier(held)
            if earlier is None and (others := [name for name in held.files if not _BOILERPLATE.fullmatch(name)]):
                problem = f"holds {others[0]}, and no {bundle.kind} from distgen that this push would update"
                raise HubError(f"{url.repo_id} {problem}. Choose another id.")
            stale = sorted(set(earlier or ()).intersection(held.files))
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationAdd(name, content) for name, content in files.items()),
                *(CommitOperationDelete(name) for name in stale if name not in files),
            ]
            api.create_commit(url.repo_id, operations, repo_type=repo_type, commit_message="Publish with distgen")
        except errors.HfHubHTTPError as error:
            if error.response.status_code == 401:
                raise HubError(f"the Hub did not accept your token. {LOG_IN}") from None
            if error.response.status_code == 403:
                raise HubError(
                    f"you have no permission to write to {repo_id}. Use a write token of its owner."
                ) from None
            if error.response.status_code < 500:
                raise HubError(
                    f"the Hub refused {repo_id}: {error.server_message or error.response.status_code}"
                ) from None
            raise
    return str(url)
