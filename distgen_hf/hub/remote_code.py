"""A plug-in's whole files as remote code. Only their imports change, since transformers loads one flat folder."""

import ast
import functools
import importlib.util
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..model.shipping import NotPortable
from .plugin_files import Files, as_imported, helper_name, main_file

_PACKAGE, _HARNESS = "distgen_hf", "eval_harness"
_MODEL, _TASKS = f"{_PACKAGE}.model.", f"{_PACKAGE}.tasks."
_ROOT = Path(__file__).parents[1]


def remote_code(plugins: Iterable[Files]) -> dict[str, str]:
    """Give the code of each file, by its name. If a plug-in also defines a task, the files that it uses go too."""
    code: dict[str, str] = {}
    entry = ['"""Importing this file registers the encodings that are not built in."""\n']
    for plugin in plugins:
        entry.append(f"from .{_flat_helper(main_file(plugin))} import __doc__ as _")
        for name, source in plugin.items():
            _add(code, _flat_helper(name), source, _FlatImports(name, plugin))
    return code | {"own_encodings.py": "\n".join(entry) + "\n"}


def _add(code: dict[str, str], flat_name: str, source: bytes, imports: "_FlatImports") -> None:
    code[f"{flat_name}.py"] = ast.unparse(imports.visit(as_imported(source))) + "\n"
    for name in imports.task_modules:
        if f"tasks_{name}.py" not in code:
            ours = _FlatImports(f"{name}.py", {}, package=f"{_PACKAGE}.tasks")
            _add(code, f"tasks_{name}", (_ROOT / "tasks" / f"{name}.py").read_bytes(), ours)


def _flat_helper(name: str) -> str:
    return "plugin_" + "".join(char if f"_{char}".isidentifier() else "_" for char in name.removesuffix(".py"))


@functools.cache
def _homes() -> dict[str, str]:
    """Give the module that defines each name which the package exports."""
    statements = ast.parse((_ROOT / "__init__.py").read_bytes()).body
    imports = [each for each in statements if isinstance(each, ast.ImportFrom) and each.level]
    return {alias.name: f"{_PACKAGE}.{each.module}" for each in imports for alias in each.names}


class _FlatImports(ast.NodeTransformer):
    """Points a file's imports of helpers and of this package to their copies beside it."""

    def __init__(self, name: str, plugin: Mapping[str, bytes], package: str | None = None) -> None:
        self._name, self._plugin, self._package = name, plugin, package
        self.task_modules: set[str] = set()

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            if alias.name.partition(".")[0] in (_PACKAGE, _HARNESS):
                raise NotPortable(f"{self._name} imports {alias.name} whole. Import each name from {_PACKAGE} instead.")
            if flat := self._helper(alias.name):
                # transformers copies a file only if a name is imported from it, which the first statement does.
                bound = alias.asname or alias.name
                statements.append(ast.ImportFrom(flat, [ast.alias("__doc__", bound)], level=1))
                statements.append(ast.ImportFrom(None, [ast.alias(flat, bound)], level=1))
            else:
                statements.append(ast.Import([alias]))
        return statements

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.ImportFrom]:
        if node.level and not self._package:
            advice = "Put what it needs in a file beside it, and import that file by its name"
            raise NotPortable(f"{self._name} imports from a package of yours, on line {node.lineno}. {advice}.")
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), self._package)
        if flat := self._helper(module):
            return [ast.ImportFrom(flat, node.names, level=1)]
        if module.partition(".")[0] in (_PACKAGE, _HARNESS):
            return [ast.ImportFrom(self._ours(module, alias.name), [alias], level=1) for alias in node.names]
        return [node]

    def _helper(self, module: str) -> str | None:
        name = helper_name(module, self._name)
        return _flat_helper(name) if name and name in self._plugin else None

    def _ours(self, module: str, name: str) -> str:
        home = _homes().get(name, "") if module == _PACKAGE else module
        if home.startswith(_MODEL):
            return home.removeprefix(_MODEL)
        if home.startswith(_TASKS):
            self.task_modules.add(home.removeprefix(_TASKS))
            return f"tasks_{home.removeprefix(_TASKS)}"
        problem = f"{self._name} imports {name} from {module}, which does not travel with a model"
        raise NotPortable(f"{problem}. Keep the encoding in a file that does not import it.")
