"""Checking that a server reads all the roles of a conversation. Its chat template may drop some without a word."""

from collections.abc import Callable

from ...errors import UsageError
from ...text.messages import Message, Request, assistant, call, result, system, user
from .client import Refused

_MORE_WORDS = 24  # that one part of a short conversation gets. The server must count at least half of them
_REMEDY = "Add --roles text, which sends the system prompt and the tools as words of the user and the assistant"


def require_roles(request: Request, count: Callable[[Request], int], url: str) -> None:
    """Make each part of a short conversation with the request's roles longer in turn, and see that its count grows."""
    has_system = any(message["role"] == "system" for message in request.messages)
    name = request.tools[0]["function"]["name"] if request.tools else None

    def conversation(longer: str = "") -> Request:
        def text(part: str) -> str:
            return "Hello" + " a" * _MORE_WORDS * (part == longer)

        messages: list[Message] = [system(text("the system prompt"))] if has_system else []
        if name:
            lookup = call("call00000", name, {"name": text("a tool's call")})
            messages += [user("Hello"), assistant("", [lookup]), result("call00000", text("a tool's result"))]
            messages.append(assistant("Hello"))
        return Request([*messages, user("Hello")], request.tools)

    parts = [*["the system prompt"] * has_system, *["a tool's call", "a tool's result"] * bool(name)]
    try:
        usual = count(conversation()) if parts else 0
        lost = [part for part in parts if usual and count(conversation(part)) < usual + _MORE_WORDS // 2]
    except Refused as error:
        raise UsageError(
            f"{url} refuses even a short conversation with {' and '.join(parts)} ({error}). {_REMEDY}."
        ) from None
    if lost:
        raise UsageError(f"the chat template of {url} leaves out {' and '.join(lost)}. {_REMEDY}.")
