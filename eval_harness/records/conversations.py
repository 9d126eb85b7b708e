"""Conversations in the published formats, as one typed form.

These are read: OpenAI's chat messages, the items of its Responses API, Anthropic's messages, and ShareGPT's turns.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import UsageError
from ..storage.text import with_newlines
from .cells import Number, as_list, first_of, text_of

USER, ASSISTANT, SYSTEM, TOOL = "user", "assistant", "system", "tool"
_ROLES = {"human": USER, "gpt": ASSISTANT, "model": ASSISTANT, "bot": ASSISTANT, "developer": SYSTEM, "function": TOOL}
_ROLES |= {"function_call": ASSISTANT, "observation": TOOL}  # of ShareGPT's turns with tools
# The calls of the Responses API, each with the key of its arguments.
_CALL_ITEMS = {
    **dict.fromkeys(("function_call", "mcp_call", "tool_search_call"), "arguments"),
    **dict.fromkeys(("local_shell_call", "shell_call", "web_search_call"), "action"),
    "custom_tool_call": "input",
    "apply_patch_call": "operation",
}
_RESULT_ITEMS = tuple(f"{kind}_output" for kind in _CALL_ITEMS)
_UNCOUNTED_ITEMS = ("reasoning", "mcp_list_tools", "tool_search_output")  # thinking, and the definitions of tools
_CONTENTS = ("content", "value", "tool_calls", "function_call", "refusal", "audio")  # of which a message has one
# Media have no text, and a model is not shown the thinking of its earlier turns.
_UNCOUNTED = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file")
_UNCOUNTED_THINKING = ("thinking", "redacted_thinking")
WHAT_IS_READ = "These are read: OpenAI's chat messages and Responses items, Anthropic's messages, and ShareGPT's turns"


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    calls: tuple[Call, ...] = ()  # of an assistant
    call_id: str = ""  # of a tool's result

    @property
    def counted_text(self) -> str:
        """All of it that lies between an earlier source and a later question."""
        return "\n".join(filter(None, [self.text, *(call.arguments for call in self.calls)]))


def is_message(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    has_role = "role" in value and ("content" in value or "tool_calls" in value)
    if has_role or ("from" in value and "value" in value):
        return True
    kind = value.get("type")  # A call of an unknown kind is a message too, so that it is refused and not passed over.
    return isinstance(kind, str) and (kind in _UNCOUNTED_ITEMS or kind.endswith(("_call", "_call_output")))


def is_conversation(cell: Any) -> bool:
    return isinstance(cell, list) and any(map(is_message, cell)) and all(isinstance(each, Mapping) for each in cell)


def read_conversation(cell: Any) -> list[Message]:
    """A plain text is one message of the user."""
    entries = (each if isinstance(each, Mapping) else {"role": USER, "content": each} for each in as_list(cell))
    return [message for entry in entries for message in _messages_of(entry)]


def system_prompt(cell: Any) -> list[Message]:
    """Anthropic's `system` and the `instructions` of a response lie beside the messages."""
    return [Message(SYSTEM, text)] if (text := _text_of(cell)) else []


def _messages_of(entry: Mapping[str, Any]) -> Iterator[Message]:
    kind, call_id = str(entry.get("type") or ""), str(first_of(entry, ("call_id", "tool_call_id")) or "")
    if kind in _CALL_ITEMS:
        call = {"name": entry.get("name") or kind.removesuffix("_call"), "arguments": entry.get(_CALL_ITEMS[kind])}
        yield Message(ASSISTANT, "", (_call(call_id, call),))
        if kind == "mcp_call":  # which holds its own result
            yield Message(TOOL, _text_of(entry.get("output")), call_id=call_id)
    elif kind == "shell_call_output":
        outputs = [each if isinstance(each, Mapping) else {"stdout": each} for each in _listed(entry.get("output"))]
        streams = [each.get(stream) for each in outputs for stream in ("stdout", "stderr")]
        yield Message(TOOL, _text_of(streams), call_id=call_id)
    elif kind in _RESULT_ITEMS:
        yield Message(TOOL, _text_of(entry.get("output")), call_id=call_id)
    elif (role := first_of(entry, ("role", "from"))) is not None:
        if entry.keys().isdisjoint(_CONTENTS):
            raise UsageError(f"a turn has the keys {', '.join(entry)[:200]}, and no content. {WHAT_IS_READ}.")
        yield from _messages_with_role(_ROLES.get(str(role).lower(), str(role).lower()), entry, call_id)
    elif kind not in _UNCOUNTED_ITEMS:
        what = f"is of the type {kind[:60]!r}" if kind else f"has the keys {', '.join(entry)[:200]}"
        raise UsageError(f"a turn {what}, and has no role. {WHAT_IS_READ}.")


def _messages_with_role(role: str, entry: Mapping[str, Any], call_id: str) -> Iterator[Message]:
    """Anthropic's format has a tool's result inside a message of the user, before any words of the user's own."""
    blocks, calls, said = as_list(first_of(entry, ("content", "value"))), [], []
    for block in blocks:
        kind = block.get("type") if isinstance(block, Mapping) else None
        if kind == "tool_result":
            yield Message(TOOL, _text_of(block.get("content")), call_id=str(block.get("tool_use_id") or ""))
        elif kind == "tool_use":
            calls.append(_call(str(block.get("id") or ""), block))
        else:
            said.append(block)
    for call in filter(None, [*_listed(entry.get("tool_calls")), entry.get("function_call")]):
        if not isinstance(call, Mapping):
            raise UsageError(f"a tool's call is {str(call)[:40]!r}, and not a mapping. {WHAT_IS_READ}.")
        calls.append(_call(str(call.get("id") or ""), first_of(call, ("function", "custom")) or call))
    if said or calls or not blocks:
        yield Message(role, _text_of(said), tuple(calls), call_id)


def _call(call_id: str, call: Any) -> Call:
    if not isinstance(call, Mapping):
        raise UsageError(f"a tool's function is {str(call)[:40]!r}, and not a mapping. {WHAT_IS_READ}.")
    arguments = first_of(call, ("arguments", "input"))
    spelt = _as_json(arguments) if isinstance(arguments, Mapping | list) else arguments
    return Call(call_id, str(call.get("name") or ""), text_of(spelt, "context"))


def _as_json(value: Any) -> str:
    """Numbers keep their spelling. A table gives each call the keys of all others, as nulls, so those are left out."""
    if isinstance(value, Mapping):
        pairs = (f"{_as_json(key)}: {_as_json(each)}" for key, each in value.items() if each is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False, default=str)


def _text_of(content: Any) -> str:
    texts = (text_of(_text_of_block(block), "context") for block in _listed(content))
    return with_newlines("\n".join(filter(None, texts))).strip()


def _text_of_block(block: Any) -> Any:
    """A block of an unknown type may hold text that the model has read, so it is never passed over."""
    if not isinstance(block, Mapping):
        return block
    kind = str(block.get("type") or "text").lower()
    if "text" in kind or kind == "refusal" or block.get("text"):
        return first_of(block, ("text", "value", "content", "refusal"))
    if kind == "document" and isinstance(source := block.get("source"), Mapping):
        return source.get("data") if source.get("type") == "text" else _text_of(source.get("content"))
    if kind not in (*_UNCOUNTED, *_UNCOUNTED_THINKING, "tool_reference"):
        raise UsageError(f"a message has a block of the type {kind[:60]!r}, whose text is unknown. {WHAT_IS_READ}.")
    return None


def _listed(value: Any) -> list[Any]:
    return as_list(value) or ([value] if isinstance(value, Mapping) else [])
