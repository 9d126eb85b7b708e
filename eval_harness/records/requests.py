"""The messages in one row of a log: a whole conversation, or a request with its reply."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from .cells import follow, unpacked
from .columns import Columns
from .conversations import (
    ASSISTANT,
    USER,
    WHAT_IS_READ,
    Message,
    is_conversation,
    is_message,
    read_conversation,
    system_prompt,
)

_REQUESTS = ("request", "body")
REPLIES = ("response", "output", "completion")


def _request_in(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = (cells[key] for key in _REQUESTS if isinstance(cells.get(key), Mapping))
    return _request_in(request) if (request := next(inner, None)) else cells


def lists_of_messages(cells: Mapping[str, Any], columns: Columns) -> dict[str, Any]:
    """Give the row's lists of messages by their column, other than its reply. A table may spell them as JSON."""
    if columns.context:
        cell = cells[columns.context] if columns.context in cells else follow(cells, columns.context.split("."))
        candidates = {columns.context: cell}
    else:
        candidates = {name: cell for name, cell in _request_in(cells).items() if name not in REPLIES}
    if isinstance(candidates.get("input"), str) and is_conversation(_output_of(cells)):  # The Responses API allows it.
        candidates["input"] = [{"role": USER, "content": candidates["input"]}]
    spelt = (name for name, cell in candidates.items() if isinstance(cell, str) and re.match(r"\s*\[\s*\{", cell))
    candidates |= {name: unpacked(candidates[name]) for name in spelt}
    return {name: cell for name, cell in candidates.items() if is_conversation(cell)}


def messages_of_row(cells: Mapping[str, Any], columns: Columns) -> list[Message]:
    request, found = _request_in(cells), lists_of_messages(cells, columns)
    if request.get("previous_response_id"):
        problem = "has a previous_response_id, so the server kept its history, and the distances cannot be counted"
        raise UsageError(f"{problem}. Save each conversation with all of its items.")
    if len(found) > 1:
        raise UsageError(f"has conversations in {' and '.join(found)}. Name one with --context-column.")
    if not found:
        raise UsageError(f"has no list of messages. Its keys are: {', '.join(cells)[:200]}. {WHAT_IS_READ}.")
    system = system_prompt(request.get("system") or request.get("instructions"))
    replies = (_reply_in(cells[key]) for key in REPLIES if key in cells and key not in found)
    return system + read_conversation(*found.values()) + read_conversation(next(filter(None, replies), []))


def _output_of(cells: Mapping[str, Any]) -> Any:
    return (response if isinstance(response := cells.get("response"), Mapping) else cells).get("output")


def _reply_in(response: Any) -> list[Any]:
    """Give the messages of a reply: a text, a message, a list of them, or what one of the APIs answers."""
    if isinstance(response, str):
        return [{"role": ASSISTANT, "content": response}]
    if is_conversation(response):
        return response
    if is_message(response):
        return [response]
    if isinstance(response, list):  # of choices
        return _reply_in(response[0]) if response and isinstance(response[0], Mapping) else []
    keys = ("body", "choices", "message", "output") if isinstance(response, Mapping) else ()
    return next((_reply_in(response[key]) for key in keys if isinstance(response.get(key), Mapping | list)), [])
