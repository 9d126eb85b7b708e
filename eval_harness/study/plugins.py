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
from distgen_hf.model.shipping import source_of
from distgen_hf.model.statements import essence
from distgen_hf.tasks.task import TASKS

from ..errors import UsageError
from ..probes.probe import PROBES
from ..storage.atomic import StrPath
from ..storage.yaml_text import COMMAND_LINE
from .settings import Setting

MODULE_PREFIX = "distgen_plugin_"
KEPT = "plugins"  # the folder of their copies
_loaded: dict[str, str] = {}  # module name -> the fingerprint of what was run under it


def fingerprint(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:16]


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


def files_used(settings: Mapping[str, Any]) -> dict[str, bytes]:
    """Give the content of each plug-in that a run with these settings rests on, by its file's name."""
    return {_file_name(kind): source_of(kind) for kind in _plugged_in(components(settings))}


def edited_since(kinds: Iterable[type], kept: Mapping[str, bytes]) -> str | None:
    """Name a class whose code is not that in the `kept` files. Comments and other classes do not count."""
    for kind in _plugged_in(kinds):
        source = source_of(kind)
        if source not in kept.values():
            now = essence(source, kind.__name__)
            if not now or now not in (essence(each, kind.__name__) for each in kept.values()):
                return kind.__name__
    return None


def kept_files(folder: Path) -> dict[str, bytes]:
    """Read the copies that a model's or a study's folder has."""
    return {path.name: path.read_bytes() for path in sorted((folder / KEPT).glob("*.py"))}


def _plugged_in(kinds: Iterable[type]) -> list[type]:
    return [base for kind in kinds for base in kind.__mro__ if base.__module__ in _loaded]


def _file_name(kind: type) -> str:
    return f"{kind.__module__.removeprefix(MODULE_PREFIX)}.py"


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


def loaded_source(path: Path) -> bytes:
    """Give the file as this process has run it."""
    return sys.modules[MODULE_PREFIX + path.stem].__plugin_source__


def load_plugin(path: Path, source: bytes | None = None) -> None:
    """Run the file, or this content in its place, unless this process has run the same."""
    name, source = MODULE_PREFIX + path.stem, path.read_bytes() if source is None else source
    if _loaded.get(name) == fingerprint(source):
        return
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, origin=str(path)))
    vars(module).update(__file__=str(path), __plugin_source__=source)
    sys.modules[name] = module
    try:
        # From the source, since cached bytecode can miss an edit made within the same second.
        exec(compile(source, path, "exec"), module.__dict__)
    except Exception as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise UsageError(f"{path}:{line}: the plug-in failed to load: {type(error).__name__}: {error}") from None
    _loaded[name] = fingerprint(source)
