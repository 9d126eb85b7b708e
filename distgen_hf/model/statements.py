"""The part of a plug-in's file that one of its classes rests on, found by reading the file and never by running it."""

import ast
from collections.abc import Iterator

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


def needed_statements(source: str | bytes, name: str) -> list[ast.stmt]:
    """Keep, in their order, the statements that define or register `name`, and those that set what these use."""
    statements = ast.parse(source).body
    imported = {bound for each in statements if isinstance(each, _IMPORTS) for bound in _bound(each)}
    chosen = [each for each in statements if name in _bound(each) or _registers(each, name)]
    while True:
        used = {node.id for each in chosen for node in ast.walk(each) if isinstance(node, ast.Name)}
        used |= {bound for each in chosen if not isinstance(each, _IMPORTS) for bound in _bound(each)}
        more = [
            each
            for each in statements
            if each not in chosen and (used & {*_bound(each), *_called_on(each) - imported} or _imports_unseen(each))
        ]
        if not more or not chosen:
            return [_only_used(each, used) for each in statements if each in chosen]
        chosen += more


def registers(source: str | bytes, name: str) -> bool:
    """Tell whether importing the file registers something under this name."""
    return any(_registers(each, name) for each in ast.parse(source).body)


def essence(source: str | bytes, name: str) -> str:
    """Give code that stays the same when comments, docstrings, spacing or the file's other classes change."""
    module = ast.Module(needed_statements(source, name), [])
    for node in ast.walk(module):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    imports = [each for each in module.body if isinstance(each, _IMPORTS)]
    imported = sorted(f"{getattr(each, 'module', '')} {ast.unparse(alias)}" for each in imports for alias in each.names)
    return "\n".join([*imported, *(ast.unparse(each) for each in module.body if each not in imports)])


def _bound(statement: ast.stmt) -> set[str]:
    """Give the names that a statement at the top of a file sets or changes."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, _IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
        return set()
    names = set()
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            names |= set(list(_roots(node))[:1])
        elif node is not statement and isinstance(node, _DEFINITIONS + _IMPORTS):
            names |= _bound(node)
    return names


def _called_on(statement: ast.stmt) -> set[str]:
    """Give the `table` of `table.append(...)`."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    is_method = isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
    return set(list(_roots(statement))[:1]) if is_method else set()


def _roots(node: ast.AST) -> Iterator[str]:
    """Yield names from left to right, so that the first of `a.b[c]` is `a`."""
    if isinstance(node, ast.Name):
        yield node.id
    for child in ast.iter_child_nodes(node):
        yield from _roots(child)


def _registers(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.FunctionDef):  # which importing the file does not run
        return False
    calls = (
        node for node in ast.walk(statement) if isinstance(node, ast.Call) and "register" in ast.unparse(node.func)
    )
    given = (argument for call in calls for argument in (*call.args[:1], *(each.value for each in call.keywords)))
    return any(isinstance(argument, ast.Constant) and argument.value == name for argument in given)


def _imports_unseen(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and (statement.module == "__future__" or "*" in _bound(statement))


def _only_used(statement: ast.stmt, used: set[str]) -> ast.stmt:
    if isinstance(statement, _IMPORTS) and not _imports_unseen(statement):
        statement.names = [alias for alias in statement.names if (alias.asname or alias.name).partition(".")[0] in used]
    return statement
