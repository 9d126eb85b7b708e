"""Saving a plug-in's encoding as remote code, so that its model loads where this package is not installed."""

import ast
import inspect
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from .encoding import ENCODINGS
from .statements import needed_statements, registers

PACKAGE = "distgen_hf"
_CONFIG_FILE = "configuration_distgen.py"
_HOMES = {  # the file of this folder that has each name which the package exports
    **dict.fromkeys(("ENCODINGS", "Encoding", "register_encoding"), "encoding"),
    "Frame": "frame",
    "DistGenConfig": "configuration_distgen",
}


class NotPortable(ValueError):
    """Why a model could not be loaded from its folder alone."""


def plugged_in(names: Iterable[str]) -> list[str]:
    """Keep the encodings whose file is not in this folder."""
    return [
        name for name in names if name not in ENCODINGS or ENCODINGS[name].__module__.rpartition(".")[0] != __package__
    ]


def source_of(kind: type) -> bytes:
    """Give the file that defines a class. A study's plug-in has it as it was run, whatever was saved there since."""
    module = sys.modules[kind.__module__]
    try:
        return getattr(module, "__plugin_source__", None) or inspect.getsource(module).encode()
    except (OSError, TypeError):
        raise NotPortable(f"{kind.__name__} is not defined in a file. Move it into one.") from None


def remote_code(sources: Mapping[str, bytes]) -> dict[str, str]:
    """From the file of each encoding, by its name, make one that has only what the encoding needs."""
    files = {}
    for name, source in sources.items():
        if not registers(source, name):
            raise NotPortable(f"its file has no @register_encoding({name!r}) that is spelt out, outside any function.")
        module = ast.Module(needed_statements(source, name), [])
        module = ast.fix_missing_locations(_RelativeImports().visit(module))
        files[f"plugin_{name}"] = f'"""The encoding {name}, from its plug-in."""\n\n{ast.unparse(module)}\n'
    return files


def write_remote_code(files: Mapping[str, str], folder: Path) -> None:
    """Into a folder that has the model's own code. transformers copies only files that another imports a name from."""
    for module, code in files.items():
        (folder / f"{module}.py").write_text(code, "utf-8")
        with (folder / _CONFIG_FILE).open("a", encoding="utf-8") as config:
            print("from", f".{module}", "import __doc__ as _  # which registers its encoding", file=config)


class _RelativeImports(ast.NodeTransformer):
    def visit_Import(self, node: ast.Import) -> ast.Import:
        if any(alias.name.partition(".")[0] == PACKAGE for alias in node.names):
            raise NotPortable(f"its file imports {PACKAGE} whole. Import each name from it instead.")
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.ImportFrom]:
        package, _, inner = (node.module or "").partition(".")
        if package != PACKAGE:
            return [node]
        imports = []
        for alias in node.names:
            home = inner.removeprefix("model.") if inner.startswith("model.") else _HOMES.get(alias.name)
            if home is None:
                raise NotPortable(f"its encoding uses {alias.name}, which does not travel with a model.")
            imports.append(ast.ImportFrom(home, [alias], level=1))
        return imports
