"""The files of a plug-in: its own, and the helpers beside it that it imports. They are read, and never run."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..model.shipping import NotPortable

Files = dict[str, bytes]  # The content of each file, by its name. The plug-in's own file comes first.
FILES_AS_RUN = "__plugin_files__"  # In a module of a study's plug-in, this attribute holds the `Files` that were run.


def read_plugin(path: Path) -> Files:
    def read(name: str) -> bytes | None:
        return path.with_name(name).read_bytes() if path.with_name(name).is_file() else None

    return _with_helpers(path.name, read)


def plugins_among(files: Mapping[str, bytes]) -> list[Files]:
    """Sort the copies that a folder keeps into plug-ins, each with its helpers."""
    plugins: list[Files] = []
    for plugin in sorted((_with_helpers(name, files.get) for name in files), key=len, reverse=True):
        if not any(main_file(plugin) in other for other in plugins):
            plugins.append(plugin)
    return plugins


def plugins_of(kinds: Iterable[type], files_of: Callable[[type], Files | None]) -> list[Files]:
    """Give the plug-ins that define these classes or their bases, each after those that it inherits from."""
    plugins: list[Files] = []
    for base in (base for kind in kinds for base in kind.__mro__):
        module: Any = sys.modules.get(base.__module__)
        is_known = any(Path(getattr(module, "__file__", None) or "").name in plugin for plugin in plugins)
        if not is_known and (files := files_of(base)):
            plugins.insert(0, files)
    return plugins


def files_as_run(kind: type) -> Files | None:
    """Give the files of a class from a study's plug-in, whatever has been saved over them since."""
    return getattr(sys.modules.get(kind.__module__), FILES_AS_RUN, None)


def files_on_disk(kind: type) -> Files:
    """Give the files of a class from a module that Python imported itself."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if kind.__module__ == "__main__" or not file or "<locals>" in kind.__qualname__:
        advice = "Define it in a file that you import, outside any function"
        raise NotPortable(f"{kind.__name__} is defined in a script, a notebook or a function. {advice}.")
    return read_plugin(Path(file))


def main_file(plugin: Files) -> str:
    return next(iter(plugin))


def as_imported(source: bytes) -> ast.Module:
    """Parse a file. What it does only as a script is left out, since that may import anything."""
    module = ast.parse(source)
    for statement in module.body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
            statement.body = [ast.Pass()]
    return module


def helper_name(module: str, importer: str) -> str | None:
    """Name the file that an import would mean if it lay beside `importer`. The standard library comes first."""
    name = f"{module}.py"
    return None if module in sys.stdlib_module_names or "." in module or name == importer else name


def _with_helpers(name: str, read: Callable[[str], bytes | None]) -> Files:
    files: Files = {}
    waiting = [name]
    while waiting:
        name = waiting.pop()
        if name not in files and (source := read(name)) is not None:
            files[name] = source
            waiting += filter(None, (helper_name(module, name) for module in imported_modules(source)))
    return files


def imported_modules(source: bytes) -> Iterator[str]:
    try:
        module = as_imported(source)
    except (SyntaxError, ValueError):  # Running the file reports this, with its line.
        return
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
