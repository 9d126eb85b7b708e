"""From the matches of a language's query to the definitions and uses in one file."""

from typing import NamedTuple

from tree_sitter import Node

from .languages import Captures

_NOT_SOURCES = ("definition.constant", "definition.module")
_AROUND_A_NAME = ("_declarator", "qualified_identifier", "template_function", "template_type")
_STATEMENTS = (
    "lexical_declaration",
    "variable_declaration",
    "type_declaration",
    "var_declaration",
    "expression_statement",
)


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
