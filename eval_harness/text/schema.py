"""Checking that a user's messages are a conversation which OpenAI's chat route would take."""

import json
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, at_place
from .messages import Message, assistant, call, calls_of, result

_ROLES = ("system", "user", "assistant", "tool")
_A_CALL = '{"id": ..., "type": "function", "function": {"name": ..., "arguments": ...}}'


def checked_conversation(given: Any) -> list[Message]:
    """Give the messages with only the keys that a model reads. The last must be the user's."""
    if not isinstance(given, list | tuple) or not given:
        raise UsageError(f"must be a list of one or more messages, and is {given!r:.60}.")
    messages, unanswered = list[Message](), list[str]()
    for number, each in enumerate(given, 1):
        with at_place(f"message {number} of {len(given)}"):
            messages.append(message := _checked_message(each))
            if message["role"] == "tool":
                if message["tool_call_id"] not in unanswered:
                    raise UsageError("is a tool's result that does not follow its call. Keep or drop the two together.")
                unanswered.remove(message["tool_call_id"])
            elif unanswered:
                raise UsageError(
                    f"follows the call {unanswered[0]}, which has no result. Keep or drop the two together."
                )
            else:
                unanswered = [each["id"] for each in calls_of(message)]
    if messages[-1]["role"] != "user":
        raise UsageError(f"must end with the user's question, and ends with the role {messages[-1]['role']}.")
    return messages


def _checked_message(given: Any) -> Message:
    if not isinstance(given, Mapping):
        raise UsageError(f"must be a dict with a role and a content, and is {given!r:.60}.")
    role = "system" if given.get("role") == "developer" else given.get("role")
    if role not in _ROLES:
        raise UsageError(f"has the role {role!r:.60}, which is none of {', '.join(_ROLES)}.")
    if role == "assistant" and (calls := given.get("tool_calls")):
        return assistant(_text(given.get("content") or ""), _checked_calls(calls))
    text = _text(given.get("content"))
    return result(str(given.get("tool_call_id")), text) if role == "tool" else {"role": role, "content": text}


def _text(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(each, Mapping) and "text" in each for each in content):
        return "\n".join(_text(each["text"]) for each in content)
    if not isinstance(content, str):
        raise UsageError(f"its content must be a text or a list of text parts, and is {content!r:.60}.")
    return content


def _checked_calls(given: Any) -> list[dict[str, Any]]:
    try:
        parts = [(each["id"], each["function"]["name"], json.loads(each["function"]["arguments"])) for each in given]
        return [call(str(call_id), str(name), {**arguments}) for call_id, name, arguments in parts]
    except (KeyError, TypeError, ValueError):
        raise UsageError(f"each of its tool_calls must be {_A_CALL}, with a JSON object in a string last.") from None
