"""The languages that a repository is parsed in, each with a tree-sitter query for its definitions and uses.

A query starts with the definitions in the grammar's own `tags.scm`. The patterns here add those that it lacks, and
the uses.
"""

import functools
import importlib
import re
from dataclasses import dataclass

import tree_sitter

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
