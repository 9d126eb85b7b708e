"""Users' own Python files, which register encodings, tasks and probes when they are run."""

import hashlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from distgen_hf import ENCODINGS
from distgen_hf.model.hybrid import encoding_names
from distgen_hf.model.options import Component, OptionError, Unregistered
from distgen_hf.model.positions import POSITIONS
from distgen_hf.tasks.task import TASKS

from ..errors import UsageError
from ..probes.probe import PROBES
from ..storage.atomic import StrPath
from ..storage.yaml_text import COMMAND_LINE
from .settings import Setting

MODULE_PREFIX = "distgen_plugin_"
_loaded: dict[str, str] = {}  # module name -> the fingerprint of what was run under it


def fingerprint(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def components(settings: Mapping[str, Any]) -> list[type[Component]]:
    """The classes of a run's encodings, positions, and tasks or probe."""
    model, task, train = settings["model"], settings["task"], settings["train"]
    encodings = [ENCODINGS[name] for name in encoding_names(model["encoding"])] if "encoding" in model else []
    names = [task["name"], *train.get("mix", {}), *train.get("wordings", [])]
    tasks = [registry[name] for registry in (TASKS, PROBES) for name in names if name in registry]
    return [*encodings, POSITIONS[model["positions"]], *tasks]


def plugins_used(runs: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The files that define what runs with these settings use, or a class that it inherits from, with fingerprints."""
    modules = {base.__module__ for settings in runs for kind in components(settings) for base in kind.__mro__}
    return {f"{module.removeprefix(MODULE_PREFIX)}.py": _loaded[module] for module in sorted(modules & _loaded.keys())}


def refuse_edited_plugins(out: Path, stored: Mapping[str, str], runs: Iterable[Mapping[str, Any]]) -> None:
    """`stored` are the plug-ins that a manifest records, and `runs` the settings of what its folder holds."""
    for name, version in plugins_used(runs).items() if stored else ():
        if version not in stored.values():
            problem = f"{out} was made with another version of the plug-in {name}"
            kept = ", which it keeps in plugins/" if (out / "plugins" / name).is_file() else ""
            raise UsageError(f"{problem}{kept}. Use that version, or choose another --out.")


def plugin_hint(error: OptionError) -> str:
    can_be_plugged_in = isinstance(error, Unregistered) and not error.key.endswith("positions")
    return " For one of your own, name its file under `plugins`." if can_be_plugged_in else ""


def find_plugins(setting: Setting | None, folder: Path) -> list[Path]:
    """The files that a `plugins` setting names, relative to `folder`."""
    if setting is None or setting.value is None:
        return []
    names = setting.value if isinstance(setting.value, list) else [setting.value]
    paths = [(folder / Path(str(name)).expanduser()).resolve() for name in names]
    for name, path in zip(names, paths, strict=True):
        if path.suffix != ".py" or not path.is_file():
            raise UsageError(f"{setting.place}: plugins: {name!r} is not a Python file (looked for {path}).")
    if len({path.name for path in paths}) < len(paths):
        raise UsageError(f"{setting.place}: plugins: two files have the same name. Rename one.")
    return paths


def load_plugins(files: StrPath | Iterable[StrPath]) -> None:
    """Those of `--plugin`."""
    listed = [files] if isinstance(files, str | os.PathLike) else list(files)
    for path in find_plugins(Setting(listed, COMMAND_LINE), Path()):
        load_plugin(path)


def load_plugin(path: Path) -> None:
    """Run the file, unless this process has run the same content."""
    name = MODULE_PREFIX + path.stem
    if _loaded.get(name) == fingerprint(path):
        return
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[name] = module
    try:
        # From the source, since cached bytecode can miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except Exception as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise UsageError(f"{path}:{line}: the plug-in failed to load: {type(error).__name__}: {error}") from None
    _loaded[name] = fingerprint(path)
