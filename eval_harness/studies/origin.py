"""The pretrained model that a run starts from, short of its weights. A study's runs share what is known of it."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..backends.local.checkpoints import Checkpoint
from ..backends.local.configs import require_causal
from ..backends.local.model import LocalModel
from ..errors import UsageError
from ..runtime.loading import load_tokenizer
from .schema import blamed_on


class Origin:
    def __init__(self, name: str, revision: str | None, trust_remote_code: bool, tokenizer: str | None) -> None:
        self.options = {"revision": revision, "trust_remote_code": trust_remote_code}
        self.checkpoint = Checkpoint(name, LocalModel.Options.pick(self.options), as_named=True)
        require_causal(name, self.checkpoint.config)
        if self.checkpoint.adapter:
            raise UsageError(f"{name} is an adapter. Name a whole model, such as `distgen tune --merge` saves.")
        self.tokenizer_home = (name, revision) if tokenizer in (None, name) else (tokenizer, None)  # with its revision
        home, own_revision = self.tokenizer_home
        self.tokenizer = load_tokenizer(home, revision=own_revision, trust_remote_code=trust_remote_code)
        self.fingerprint = self.checkpoint.fingerprint()


def open_origin(model: Mapping[str, Any]) -> Origin:
    """`model` is the section of a study."""
    name, tokenizer = model["pretrained"], model.get("tokenizer")
    paths = (path for folder in filter(None, (name, tokenizer)) for path in Path(folder).glob("*"))
    files = sorted((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
    with blamed_on("model.pretrained"):
        return _remembered(name, model["revision"], model["trust_remote_code"], tokenizer, tuple(files))


@functools.lru_cache(maxsize=8)
def _remembered(
    name: str, revision: str | None, trust_remote_code: bool, tokenizer: str | None, files: tuple[Any, ...]
) -> Origin:
    """`files` is the state of a folder's, so that a change in them is seen."""
    return Origin(name, revision, trust_remote_code, tokenizer)
