"""What a model needs so that a plug-in's encoding is saved with it, as remote code."""

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .encoding import ENCODINGS
from .hybrid import encoding_names

_CONFIG_FILE = "configuration_distgen.py"


class NotPortable(ValueError):
    """Why a model could not be loaded from its folder alone."""


def plugged_in(names: Iterable[str]) -> list[str]:
    """Keep the encodings whose file is not in this folder."""
    return [
        name for name in names if name not in ENCODINGS or ENCODINGS[name].__module__.rpartition(".")[0] != __package__
    ]


def plugin_code(encoding: str) -> dict[str, str]:
    """Give the files, by name, that a model with this encoding needs beside those of this folder."""
    names = plugged_in(encoding_names(encoding))
    return _publisher().code_to_save([ENCODINGS[name] for name in names]) if names else {}


def write_remote_code(files: Mapping[str, str], folder: Path) -> None:
    """Add the files of `plugin_code` to a folder that has the model's own code."""
    for name, code in files.items():
        (folder / name).write_text(code, "utf-8")
    if files:
        with (folder / _CONFIG_FILE).open("a", encoding="utf-8") as config:
            # Spelt in parts, since transformers copies every file that any line of this one seems to import.
            print("from", ".own_encodings", "import __doc__ as _  # This registers them.", file=config)


def check_upload(model: Any) -> None:
    """Raise `NotPortable` unless a plug-in's code may be published, and gives this model's logits elsewhere."""
    if plugged_in(encoding_names(model.config.encoding)):
        _publisher().check_upload(model)


def _publisher() -> Any:
    """This folder is itself remote code, so it can use the rest of the package only where that is installed."""
    if __package__ != "distgen_hf.model":
        raise NotPortable("only the classes of the installed distgen_hf can save the code of a new encoding.")
    return importlib.import_module("distgen_hf.hub.plugin_upload")
