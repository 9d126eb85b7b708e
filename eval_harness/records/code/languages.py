"""The languages that a repository is parsed in, and the definitions and uses that their tree-sitter queries find.

A query starts with the definitions in the grammar's own `tags.scm`. The patterns here add those that it lacks, and
the uses.
"""

import functools
import importlib
import re
from dataclasses import dataclass
from typing import NamedTuple

import tree_sitter
from tree_sitter import Node

# These are the places where a word in capitals can only be a macro, such as `API` in `class API Name {`.
_MACRO = rb"\b[A-Z][A-Z0-9_]{2,}\b"
_MACRO_OF_A_CLASS = re.compile(
    rb"\b(?:class|struct|union)\s+((?:%b(?:\([^()\n]*\))?\s+){1,4})(?=\w+(?:\s+final)?\s*(?::(?!:)|\{))" % _MACRO
)
_MACRO_BEFORE_A_TYPE = re.compile(
    rb"(?m)^[ \t]*(?:(?:static|inline|extern|virtual|constexpr) )*((?:%b\s+){1,4})(?=[\w:][\w:<>, ]*[\s*&]+[\w:]+\()"
    % _MACRO
)
_MACRO_AFTER_A_TYPE = re.compile(
    rb"\b(?:void|bool|char|int|long|float|double|size_t)[ *&]+(%b)\s+(?=[\w:]+\()" % _MACRO
)
_C_MACROS = (_MACRO_OF_A_CLASS, _MACRO_BEFORE_A_TYPE, _MACRO_AFTER_A_TYPE)

Captures = dict[str, list[tree_sitter.Node]]
_NOT_SOURCES = ("definition.constant", "definition.module")
_AROUND_A_NAME = ("_declarator", "qualified_identifier", "template_function", "template_type")
_STATEMENTS = (
    "lexical_declaration",
    "variable_declaration",
    "type_declaration",
    "var_declaration",
    "expression_statement",
)


@dataclass(frozen=True)
class Language:
    name: str
    suffixes: tuple[str, ...]
    grammar: str  # a module, and its function
    patterns: str  # that capture a @definition.KIND with its @name, or a @use
    extends: str = ""  # the module of another grammar, whose tags apply too
    macros: tuple[re.Pattern[bytes], ...] = ()  # whose first group is hidden from the parser

    @functools.cached_property
    def _language(self) -> tree_sitter.Language:
        module, _, function = self.grammar.partition(".")
        return tree_sitter.Language(getattr(importlib.import_module(module), function)())

    @functools.cached_property
    def _query(self) -> tree_sitter.Query:
        modules = filter(None, [self.extends, self.grammar.partition(".")[0]])
        source = "\n".join([*(importlib.import_module(module).TAGS_QUERY for module in modules), self.patterns])
        query, text = tree_sitter.Query(self._language, source), source.encode()
        for pattern in range(query.pattern_count):
            own = text[query.start_byte_for_pattern(pattern) : query.end_byte_for_pattern(pattern)]
            if b"@definition" not in own and b"@use" not in own:
                query.disable_pattern(pattern)  # The tags' references would only take time.
        return query

    def parse(self, code: bytes) -> tree_sitter.Tree:
        """Macros are replaced by as many spaces, so every node keeps its place in `code`."""
        plain = bytearray(code)
        for start, end in (match.span(1) for macro in self.macros for match in macro.finditer(code)):
            plain[start:end] = b" " * (end - start)
        return tree_sitter.Parser(self._language).parse(bytes(plain))

    def matches(self, tree: tree_sitter.Tree) -> list[Captures]:
        return [captures for _, captures in tree_sitter.QueryCursor(self._query).matches(tree.root_node)]


def _types(*kinds: str) -> str:
    return "".join(f"({kind} name: (_) @name) @definition.type\n" for kind in kinds)


_TYPE_USES = "(type_identifier) @use\n"
_PYTHON = """
(type_alias_statement left: (type [(identifier) @name (generic_type (identifier) @name)])) @definition.type
(class_definition body: (block (expression_statement (assignment left: (identifier) @name) @definition.constant)))
(assignment left: [(identifier) @name (attribute attribute: (identifier) @name)] right: (lambda)) @definition.function
(call function: [(identifier) @use (attribute attribute: (identifier) @use)])
"""
_FUNCTION = "[(arrow_function) (function_expression) (generator_function) (class)]"
_SCRIPT = f"""
(variable_declarator name: (identifier) @name value: {_FUNCTION}) @definition.function
(call_expression function: [(identifier) @use (member_expression property: (property_identifier) @use)])
(new_expression constructor: (identifier) @use)
"""
_JAVASCRIPT = _SCRIPT + f"(field_definition property: (_) @name value: {_FUNCTION}) @definition.method\n"
_TYPESCRIPT = _SCRIPT + f"(public_field_definition name: (_) @name value: {_FUNCTION}) @definition.method\n"
_TYPESCRIPT += _types("type_alias_declaration", "enum_declaration") + _TYPE_USES
_GO = _types("type_alias") + _TYPE_USES
_GO += """
(var_spec name: (identifier) @name value: (expression_list . (func_literal) .)) @definition.function
(short_var_declaration left: (expression_list (identifier) @name) right: (expression_list . (func_literal) .))
  @definition.function
(call_expression function: [(identifier) @use (selector_expression field: (field_identifier) @use)])
"""
_RUST = _TYPE_USES
_RUST += """
(let_declaration pattern: (identifier) @name value: (closure_expression)) @definition.function
(call_expression function:
  [(identifier) @use (field_expression field: (field_identifier) @use) (scoped_identifier name: (identifier) @use)])
"""
_JAVA = _types("record_declaration", "enum_declaration", "annotation_type_declaration") + _TYPE_USES
_JAVA += "(method_invocation name: (identifier) @use)\n"
_C = _types("union_specifier") + _TYPE_USES
_C += """
(type_definition declarator: (_) @name) @definition.type
(function_declarator declarator: (parenthesized_declarator) @name) @definition.function
(preproc_function_def name: (_) @name) @definition.macro
(preproc_def name: (_) @name) @definition.constant
(call_expression function: (identifier) @use)
"""
_CPP = _C + _types("alias_declaration", "concept_definition")
_CPP += """
(function_declarator declarator: [(qualified_identifier) (template_function)] @name) @definition.function
(declaration declarator: (init_declarator declarator: (identifier) @name value: (lambda_expression)))
  @definition.function
(call_expression function: [(field_expression field: (field_identifier) @use) (qualified_identifier) @use])
"""
LANGUAGES = (
    Language("Python", (".py",), "tree_sitter_python.language", _PYTHON),
    Language("JavaScript", (".js", ".jsx", ".mjs", ".cjs"), "tree_sitter_javascript.language", _JAVASCRIPT),
    Language(
        "TypeScript",
        (".ts", ".mts", ".cts"),
        "tree_sitter_typescript.language_typescript",
        _TYPESCRIPT,
        extends="tree_sitter_javascript",
    ),
    Language(
        "TypeScript", (".tsx",), "tree_sitter_typescript.language_tsx", _TYPESCRIPT, extends="tree_sitter_javascript"
    ),
    Language("Go", (".go",), "tree_sitter_go.language", _GO),
    Language("Rust", (".rs",), "tree_sitter_rust.language", _RUST),
    Language("Java", (".java",), "tree_sitter_java.language", _JAVA),
    Language("C", (".c",), "tree_sitter_c.language", _C, macros=_C_MACROS),
    Language("C++", (".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp"), "tree_sitter_cpp.language", _CPP, macros=_C_MACROS),
)
BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.suffixes}


class Definition(NamedTuple):
    name: Node
    whole: Node
    can_be_source: bool  # A constant or a module takes up its name, but is never asked for.


def definitions(matches: list[Captures]) -> list[Definition]:
    """Give each definition once, in the order of the file, however many patterns match it."""
    found: dict[int, Definition] = {}
    for captures in matches:
        for kind in (kind for kind in captures if kind.startswith("definition.")):
            name, whole = _bare_name(captures["name"][0]), _whole(captures[kind][0])
            is_known = name.start_byte in found and found[name.start_byte].can_be_source
            if whole and not is_known:
                found[name.start_byte] = Definition(name, whole, kind not in _NOT_SOURCES)
    wholes = {(each.whole.id, each.name.text) for each in found.values()}
    kept = (each for _, each in sorted(found.items()) if not _repeats_its_name(each, wholes))
    return [each._replace(whole=_statement(each.whole)) for each in kept]


def uses(matches: list[Captures]) -> list[Node]:
    return [_bare_name(captures["use"][0]) for captures in matches if "use" in captures]


def _bare_name(node: Node) -> Node:
    """Give the `f` of `**f()`, `(*f)` or `n::B::f<int>`."""
    while node.type.endswith(_AROUND_A_NAME) and node.named_children:
        node = node.child_by_field_name("declarator") or node.child_by_field_name("name") or node.named_children[-1]
    return node


def _whole(node: Node) -> Node | None:
    """The tags of C and C++ mark only a function's head, and also what is merely declared. That gives None."""
    if node.type == "function_declarator":
        while node.parent and node.type.endswith("_declarator"):
            node = node.parent
        return node if node.type == "function_definition" else None
    if node.type.endswith("_specifier"):
        return node if node.child_by_field_name("body") else None
    is_union_variable = node.type == "declaration" and _type_of(node).type == "union_specifier"
    return None if is_union_variable else node


def _type_of(node: Node) -> Node:
    return node.child_by_field_name("type") or node


def _repeats_its_name(definition: Definition, wholes: set[tuple[int, bytes | None]]) -> bool:
    """`typedef struct a {...} a` and `const f = function f() {}` define one name, and `typedef struct a a` none."""
    name, whole, _ = definition
    if whole.type == "type_definition":
        tag = _type_of(whole).child_by_field_name("name")
        return bool(tag and tag.text == name.text and not _type_of(whole).child_by_field_name("body"))
    return bool(whole.parent and (whole.parent.id, name.text) in wholes)


def _statement(node: Node) -> Node:
    """Widen a definition to the statement that holds nothing else, so that it has its keyword and its semicolon."""
    parent = node.parent
    return parent if parent and parent.type in _STATEMENTS and parent.named_child_count == 1 else node
