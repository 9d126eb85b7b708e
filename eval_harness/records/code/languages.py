"""The languages that a repository is parsed in, each with a tree-sitter query for its definitions and uses."""

import functools
import importlib
from dataclasses import dataclass
from typing import Any

import tree_sitter


@dataclass(frozen=True)
class Language:
    name: str
    suffixes: tuple[str, ...]
    grammar: str  # a module, and its function
    patterns: str  # that capture a @definition with its @name, or a @use

    @functools.cached_property
    def _language(self) -> Any:
        module, _, function = self.grammar.partition(".")
        return tree_sitter.Language(getattr(importlib.import_module(module), function)())

    @functools.cached_property
    def _query(self) -> Any:
        return tree_sitter.Query(self._language, self.patterns)

    def parse(self, code: bytes) -> Any:
        return tree_sitter.Parser(self._language).parse(code)

    def matches(self, tree: Any) -> list[dict[str, Any]]:
        return [captures for _, captures in tree_sitter.QueryCursor(self._query).matches(tree.root_node)]


def _named(*kinds: str) -> str:
    return "".join(f"({kind} name: (_) @name) @definition\n" for kind in kinds)


def _with_body(*kinds: str) -> str:
    """In C, `struct point` also names a type that is defined elsewhere."""
    return "".join(f"({kind} name: (type_identifier) @name body: (_)) @definition\n" for kind in kinds)


_PYTHON = """
(call function: [(identifier) @use (attribute attribute: (identifier) @use)])
"""
_SCRIPT = _named("function_declaration", "generator_function_declaration", "class_declaration", "method_definition")
_SCRIPT += """
(lexical_declaration (variable_declarator name: (identifier) @name value: [(arrow_function) (function_expression)]))
  @definition
(call_expression function: [(identifier) @use (member_expression property: (property_identifier) @use)])
(new_expression constructor: (identifier) @use)
"""
_TYPES = "(type_identifier) @use\n"
_TYPESCRIPT = _SCRIPT + _named("interface_declaration", "type_alias_declaration", "enum_declaration") + _TYPES
_GO = """
(type_declaration (type_spec name: (_) @name)) @definition
(call_expression function: [(identifier) @use (selector_expression field: (field_identifier) @use)])
"""
_RUST = """
(call_expression function:
  [(identifier) @use (field_expression field: (field_identifier) @use) (scoped_identifier name: (identifier) @use)])
"""
_JAVA = _named("method_declaration", "class_declaration", "interface_declaration", "enum_declaration")
_JAVA += "(method_invocation name: (identifier) @use)\n"
_C = _with_body("struct_specifier", "enum_specifier") + _named("preproc_function_def") + _TYPES
_C += """
(function_definition declarator: [
  (function_declarator declarator: (identifier) @name)
  (pointer_declarator declarator: (function_declarator declarator: (identifier) @name))]) @definition
(call_expression function: (identifier) @use)
"""
_CPP = """
(function_definition declarator: (function_declarator declarator:
  [(field_identifier) @name (qualified_identifier name: (identifier) @name)])) @definition
(call_expression function:
  [(field_expression field: (field_identifier) @use) (qualified_identifier name: (identifier) @use)])
"""
LANGUAGES = (
    Language(
        "Python", (".py",), "tree_sitter_python.language", _named("function_definition", "class_definition") + _PYTHON
    ),
    Language("JavaScript", (".js", ".jsx", ".mjs", ".cjs"), "tree_sitter_javascript.language", _SCRIPT),
    Language("TypeScript", (".ts", ".mts", ".cts"), "tree_sitter_typescript.language_typescript", _TYPESCRIPT),
    Language("TypeScript", (".tsx",), "tree_sitter_typescript.language_tsx", _TYPESCRIPT),
    Language(
        "Go", (".go",), "tree_sitter_go.language", _named("function_declaration", "method_declaration") + _GO + _TYPES
    ),
    Language(
        "Rust",
        (".rs",),
        "tree_sitter_rust.language",
        _named("function_item", "struct_item", "enum_item", "trait_item") + _RUST + _TYPES,
    ),
    Language("Java", (".java",), "tree_sitter_java.language", _JAVA + _TYPES),
    Language("C", (".c",), "tree_sitter_c.language", _C),
    Language(
        "C++",
        (".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp"),
        "tree_sitter_cpp.language",
        _C + _with_body("class_specifier") + _CPP,
    ),
)
BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.suffixes}
