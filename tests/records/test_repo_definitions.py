"""What counts as a definition in each language. The files in tests/data/faults are invented and model-written."""

import re

import pytest
from repositories import mine, write
from support import ROOT

from eval_harness import UsageError

FAULTS = ROOT / "tests" / "data" / "faults"
CALL, TYPE = "void run() { int n = NAME(1); }", "void run() { int n; NAME *x; }"
SCRIPT_CALL = "const total = a.NAME(1);"
# By suffix and construct, a definition and a use of it.
CONSTRUCTS = {
    "cpp reference": ("const Item &NAME(int x) { return item; }", CALL),
    "cpp rvalue reference": ("Item &&Box::NAME(int x) { return item; }", CALL),
    "cpp nested scopes": ("char **a::b::Box<T>::NAME(int x) { return 0; }", "int n = a::b::Box::NAME(1);"),
    "cpp macro before a type": ("KIT_API const Item *NAME(int x) { return 0; }", CALL),
    "cpp macro after a type": ("int KIT_CALL NAME(int x) { return 0; }", CALL),
    "cpp macro of a class": ('class KIT_API("all") NAME final : public Base { int x; }', TYPE),
    "cpp alias": ("using NAME = std::vector<int>;", TYPE),
    "cpp lambda": ("auto NAME = [](int x) { return x; };", CALL),
    "c typedef": ("typedef struct { int x; } NAME;", TYPE),
    "c typedef with a tag": ("typedef struct NAME { int x; } NAME;", TYPE),
    "c typedef of a pointer": ("typedef struct item *NAME;", TYPE),
    "c typedef of a function": ("typedef int (*NAME)(int);", TYPE),
    "c double pointer": ("char **NAME(int x) { return 0; }", CALL),
    "c returned function": ("int (*NAME(int x))(int) { return 0; }", CALL),
    "c union": ("union NAME { int x; }", "void run() { int n; union NAME x; }"),
    "java record": ("record NAME(int x) {}", "class B { NAME x; }"),
    "java annotation": ("@interface NAME { int x(); }", "class B { NAME x; }"),
    "ts abstract class": ("abstract class NAME { x = 1 }", "let x: NAME;"),
    "ts field": ("class A {\n  private NAME = (x: number) => x\n}", SCRIPT_CALL),
    "tsx var": ("var NAME = function (x: number) { return x; };", SCRIPT_CALL),
    "js var": ("var NAME = function (x) { return x; };", SCRIPT_CALL),
    "js var with a named function": ("const NAME = function NAME(x) { return x; };", SCRIPT_CALL),
    "js field": ("class A {\n  NAME = (x) => x\n}", SCRIPT_CALL),
    "js property": ("const a = {\n  NAME: (x) => x\n};", SCRIPT_CALL),
    "js assignment": ("A.prototype.NAME = function (x) { return x; };", SCRIPT_CALL),
    "js class expression": ("const NAME = class { x = 1 };", "const a = new NAME();"),
    "go alias": ("type NAME = int", "var total NAME"),
    "go function value": ("var NAME = func(x int) int { return x }", "var total = NAME(1)"),
    "rs alias": ("type NAME = u8;", "fn run(x: NAME) {}"),
    "rs union": ("union NAME { x: u8 }", "fn run(x: NAME) {}"),
    "py alias": ("type NAME = int", "total = NAME(1)"),
    "py lambda": ("NAME = lambda x: x", "total = NAME(1)"),
}


def repository(folder, suffix, *texts):
    ending = ";\n" if suffix in ("c", "cpp") else "\n"
    files = {f"f{n}.{suffix}": text.replace("NAME", "CountHarbours") + ending for n, text in enumerate(texts)}
    return write(folder, files)


def names(records):
    return [re.search(r"\w*$", record.question)[0] + record.answer for record in records]


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_a_definition_is_a_source_and_a_second_one_leaves_no_record(construct, tmp_path):
    suffix, (definition, use) = construct.split()[0], CONSTRUCTS[construct]
    (record,), _ = mine(repository(tmp_path, suffix, definition, use))
    (line,) = (line.strip() for line in definition.splitlines() if "NAME" in line)
    assert (record.context, record.answer) == (line.replace("NAME", "CountHarbours"), "Harbours")
    with pytest.raises(UsageError, match="has no record"):
        mine(repository(tmp_path, suffix, definition, use, definition))


@pytest.mark.parametrize(
    ("suffix", "definition", "declaration", "use"),
    [
        ("c", "char **NAME(int x) { return 0; }", "char **NAME(int x)", CALL),
        ("c", "union NAME { int x; }", "typedef union NAME NAME", TYPE),
        ("cpp", "int &Box::NAME(int x) { return y; }", "struct Box { int &NAME(int x); }", CALL),
        ("cpp", "class KIT_API NAME { int x; }", "class NAME", TYPE),
    ],
)
def test_a_declaration_is_no_second_definition(suffix, definition, declaration, use, tmp_path):
    (record,), _ = mine(repository(tmp_path, suffix, definition, use, declaration))
    assert record.context == definition.replace("NAME", "CountHarbours")


@pytest.mark.parametrize(
    "texts",
    [
        ("py", "def NAME(x):\n    return x", "NAME = other", "total = NAME(1)"),
        ("py", "def NAME(x):\n    return x", "class A:\n    NAME = staticmethod(other)", "total = A.NAME(1)"),
        ("c", "int NAME(int x) { return x; }", "#define NAME other\n", CALL),
    ],
)
def test_a_constant_takes_up_its_name(texts, tmp_path):
    with pytest.raises(UsageError, match="has no record"):
        mine(repository(tmp_path, *texts))


def test_every_declarator_is_read_and_a_name_of_two_classes_is_not_asked():
    found = names(mine(FAULTS / "cpp_declarators")[0])
    assert len(found) == 9
    assert "fetch_label_text" not in found


def test_an_export_macro_hides_nothing():
    found = names(mine(FAULTS / "cpp_export_macro")[0])
    assert found == [
        "PlainWidgetHolder",
        "count_plain_parts",
        "SharedWidgetHolder",
        "count_shared_parts",
        "count_exported_parts",
    ]


def test_a_definition_that_does_not_parse_is_counted(tmp_path):
    broken = "int load_lighthouse(int x) { return x + ; }"
    _, notice = mine(repository(tmp_path, "c", f"int NAME(int x) {{ return x; }}\n{broken}", CALL))
    assert notice.endswith("definitions that do not parse: 1")
