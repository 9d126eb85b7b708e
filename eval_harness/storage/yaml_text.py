"""YAML as users write it: errors name their line, and keys keep their spelling."""

import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import TaggedScalar
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scalarbool import ScalarBoolean

from ..errors import UsageError

COMMAND_LINE = "command line"
MAX_VALUES = 100_000  # in one setting, with YAML's aliases spelt out
_TEXT_TAG, _MERGE_TAG = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge"


def parse_yaml(text: str, name: str) -> Any:
    """YAML 1.2, in which `1e-3` is a number and `no` is a word. Keys keep their spelling and their line numbers."""

    def place(mark: Any) -> str:
        return f"{name}:{mark.line + 1}" if mark and name != COMMAND_LINE else name

    yaml, text = YAML(), text.replace("\u00a0", " ")
    try:
        with warnings.catch_warnings(action="ignore"):
            if (root := yaml.compose(text)) is None:
                return None
            for node in _nodes(root):
                if isinstance(node, MappingNode):
                    _keep_keys_as_text(node, place)
                elif isinstance(node, SequenceNode):
                    _refuse_thousands(node, place)
            return yaml.constructor.construct_document(root)
    except UsageError:
        raise
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        at_a_tab = mark and text[mark.index : mark.index + 1] == "\t"
        hint = "Indent with spaces, not tabs." if at_a_tab else "Check the brackets, quotes and indentation."
        raise UsageError(f"{place(mark)}: not valid YAML ({problem.splitlines()[0]}). {hint}") from None


def _nodes(root: Node) -> Iterator[Node]:
    """Each once, however many aliases point to it."""
    waiting, seen = [root], set()
    while waiting:
        if id(node := waiting.pop()) not in seen:
            seen.add(id(node))
            yield node
            if isinstance(node, MappingNode):
                waiting += [value for _, value in reversed(node.value)]
            elif isinstance(node, SequenceNode):
                waiting += reversed(node.value)


def _keep_keys_as_text(mapping: MappingNode, place: Callable[[Any], str]) -> None:
    """A variant called 1.10 must not become 1.1, nor one called 007 become 7."""
    seen = set()
    for index, (key, value) in enumerate(mapping.value):
        if isinstance(key, ScalarNode) and key.tag != _MERGE_TAG:
            if key.value in seen:
                raise UsageError(f"{place(key.start_mark)}: duplicate key '{key.value}'. Keep one of the two.")
            seen.add(key.value)
            mapping.value[index] = ScalarNode(_TEXT_TAG, key.value, key.start_mark, key.end_mark), value


def _refuse_thousands(sequence: SequenceNode, place: Callable[[Any], str]) -> None:
    """`[1,000]` is a list of 1 and 0, which nobody means."""
    for first, second in itertools.pairwise(sequence.value):
        touching = second.start_mark.index == first.end_mark.index + 1
        if touching and isinstance(second, ScalarNode) and re.match(r"0\d\d(?!\d)", second.value):
            problem = f"the comma in {first.value},{second.value} would make it two numbers"
            raise UsageError(f"{place(second.start_mark)}: {problem}. Write {first.value}{second.value}.")


def dump_yaml(data: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = False, 120
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    yaml.dump(data, text)
    return text.getvalue()


def plain(value: Any, place: str) -> Any:
    """The value in JSON's types."""
    budget = iter(range(MAX_VALUES))

    def convert(item: Any, depth: int) -> Any:
        if next(budget, None) is None or depth > 8:
            raise UsageError(f"{place}: is past the limit of {MAX_VALUES:,} values, nested 8 deep.")
        if isinstance(item, TaggedScalar):
            raise UsageError(f"{place}: YAML tags are not supported. Write the plain value, or put it in quotes.")
        if isinstance(item, Mapping):
            return {str(key): convert(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple | range):
            return [convert(inner, depth + 1) for inner in item]
        if hasattr(item, "tolist"):  # NumPy's numbers and arrays
            return convert(item.tolist(), depth)
        if isinstance(item, bool | ScalarBoolean):
            return bool(item)
        if isinstance(item, float) and item.is_integer() and abs(item) < 2**53:
            return int(item)  # `steps: 1e3`; a whole number serves wherever a float does
        for kind in (int, float):
            if isinstance(item, kind):
                return kind(item)
        return None if item is None else str(item)

    return convert(value, 0)
