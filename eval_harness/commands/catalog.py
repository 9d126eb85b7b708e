"""What there is to choose from."""

import inspect
from collections.abc import Iterable
from typing import Any

from distgen_hf.model.encoding import ENCODINGS
from distgen_hf.model.options import Registry
from distgen_hf.model.positions import POSITIONS
from distgen_hf.tasks.task import TASKS

from ..probing.rows.probe import PROBES
from ..storage.atomic import StrPath
from ..studies.document import shipped_studies
from ..studies.plugins import load_plugins


def catalog(plugins: Iterable[StrPath] = ()) -> dict[str, dict[str, str]]:
    """Encodings, positions, tasks, probes and shipped studies: for each kind, every name and its description."""
    load_plugins(plugins)
    registries: dict[str, Registry[Any]] = {
        "encodings": ENCODINGS,
        "positions": POSITIONS,
        "tasks": TASKS,
        "probes": PROBES,
    }
    found = {kind: {name: _headline(cls) for name, cls in registry.items()} for kind, registry in registries.items()}
    headlines = {name: path.read_text("utf-8").partition("\n")[0] for name, path in shipped_studies().items()}
    return found | {"studies": {name: line.removeprefix("# ") for name, line in headlines.items()}}


def _headline(cls: type) -> str:
    line = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
    return f"({level}) {line}" if (level := getattr(cls, "level", "")) else line
