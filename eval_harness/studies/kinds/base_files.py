"""Saving a pretrained model whose weights alone have changed, so that whatever reads the base reads it too.

transformers writes configs in its own newest format. An older reader passes over the keys that it does not know, and
takes a default in silence, such as a RoPE base of 10,000. So the base's own files replace those.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from ...backends.local.adapters import find_file
from ..origin import Origin

_CONFIG = "config.json"
_OF_THE_TOKENIZER = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.json", "vocab.txt", "merges.txt", "tokenizer.model"),
)


def add_base_files(origin: Origin, folder: Path) -> None:
    """Complete a folder that `save_pretrained` has written the weights and a config to."""
    name, revision = origin.checkpoint.tokenizer_home  # an origin is no adapter, so all its files are there
    origin.tokenizer.save_pretrained(folder)
    origin.checkpoint.copy_processor(folder)
    homes = {"generation_config.json": (name, revision)} | dict.fromkeys(_OF_THE_TOKENIZER, origin.tokenizer_home)
    for file, (home, own_revision) in homes.items():
        if path := find_file(home, file, own_revision):
            shutil.copyfile(path, folder / file)
    if path := find_file(name, _CONFIG, revision):
        _replace_config(Path(path), folder / _CONFIG)


def _replace_config(base: Path, saved: Path) -> None:
    theirs, ours = (json.loads(path.read_text("utf-8-sig")) for path in (base, saved))
    if theirs.get("model_type") != ours["model_type"]:  # only the text part of a larger model was saved
        return
    config = _with_dtype(theirs, ours["dtype"])
    config.pop("_name_or_path", None)  # it may be a path on someone's machine
    if config == theirs:
        shutil.copyfile(base, saved)
    else:
        saved.write_text(json.dumps(config, indent=2) + "\n", "utf-8")


def _with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """A model loads in its config's dtype, and the base's might round the updates away."""
    nested = {key: _with_dtype(value, dtype) for key, value in config.items() if isinstance(value, dict)}
    return config | nested | {key: dtype for key in ("dtype", "torch_dtype") if config.get(key)}
