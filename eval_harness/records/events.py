"""Logs with one event on each line: which events are messages, and which conversation each belongs to."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .cells import first_of
from .conversations import is_message

_WRAPPERS = ("message", "payload", "item")  # under which an event may hold its message
_ECHO = "event_msg"  # Codex's notes to its display, which repeat what its other events hold
_BARE_BLOCKS = ("tool_use", "tool_result")  # No format has these as events. To pass them over would shorten distances.
_SESSIONS = ("sessionId", "session_id", "conversation_id", "thread_id")
# After an event of one of these types, the model no longer sees the earlier messages.
_FRESH_STARTS = ("compact_boundary", "compacted", "compaction", "session_meta")


class Event(NamedTuple):
    number: int  # of its line, or of its place in a list
    conversation: Hashable
    message: Mapping[str, Any] | None
    type: str


def message_in(event: Any) -> Mapping[str, Any] | None:
    """Give the message of one line of a log. Other events, such as a note of the tokens used, have none."""
    if not isinstance(event, Mapping) or event.get("type") == _ECHO:
        return None
    unknown = event if event.get("type") in _BARE_BLOCKS else None
    return next(filter(is_message, [*map(event.get, _WRAPPERS), event]), unknown)


def read_events(numbered: Iterable[tuple[int, Any]]) -> Iterator[Event]:
    """Each session and each sub-agent has a conversation of its own, and a compaction begins a new one."""
    fresh_starts = Counter[tuple[str, str]]()
    for number, event in numbered:
        fields = event if isinstance(event, Mapping) else {}
        speaker = str(first_of(fields, _SESSIONS)), str(_sub_agent(fields))
        if fields.get("type") in _FRESH_STARTS or fields.get("subtype") in _FRESH_STARTS:
            fresh_starts[speaker] += 1
        yield Event(number, (speaker, fresh_starts[speaker]), message_in(event), str(fields.get("type", "none")))


def conversations_in(numbered: Iterable[tuple[int, Any]]) -> dict[int, dict[str, Any]]:
    """Give the cells of each conversation, by the number of its first message."""
    found: dict[Hashable, tuple[int, list[Mapping[str, Any]]]] = {}
    for number, conversation, message, _ in read_events(numbered):
        if message:
            found.setdefault(conversation, (number, []))[1].append(message)
    return {first: {"messages": messages} for first, messages in found.values()}


def _sub_agent(event: Mapping[str, Any]) -> Any:
    """Claude Code marks a sub-agent in one way in its session files, and in another in its streamed output."""
    return event.get("agentId", "unnamed") if event.get("isSidechain") else event.get("parent_tool_use_id")
