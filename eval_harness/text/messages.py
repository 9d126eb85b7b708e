"""Messages in the schema of OpenAI's chat completions, and their plain forms for templates that lack a role."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Message = dict[str, Any]
Tool = dict[str, Any]  # a function's definition


class Request(NamedTuple):
    """A conversation as a chat route takes it."""

    messages: list[Message]
    tools: list[Tool]


def system(text: str) -> Message:
    return {"role": "system", "content": text}


def user(text: str) -> Message:
    return {"role": "user", "content": text}


def assistant(text: str, calls: Sequence[Mapping[str, Any]] = ()) -> Message:
    if not calls:
        return {"role": "assistant", "content": text}
    return {"role": "assistant", "content": text or None, "tool_calls": list(calls)}


def call(call_id: str, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return {"id": call_id, "type": "function", "function": function}


def result(call_id: str, text: str) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def tool(name: str, description: str, parameters: Mapping[str, str]) -> Tool:
    """Define a function. `parameters` gives the description of each, and all are strings."""
    properties = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def calls_of(message: Message) -> list[dict[str, Any]]:
    return message.get("tool_calls") or []


def texts_of(messages: Iterable[Message]) -> Iterator[str]:
    """Yield all that the messages say, which includes the arguments of calls."""
    for message in messages:
        yield from filter(None, [message["content"], *(each["function"]["arguments"] for each in calls_of(message))])


def with_parsed_arguments(messages: Iterable[Message]) -> list[Message]:
    """Give the messages as transformers and Ollama take them: arguments are a mapping, and content is never None."""

    def parsed(each: dict[str, Any]) -> dict[str, Any]:
        return each | {"function": each["function"] | {"arguments": json.loads(each["function"]["arguments"])}}

    return [
        each | {"content": each["content"] or "", "tool_calls": list(map(parsed, calls))}
        if (calls := calls_of(each))
        else each
        for each in messages
    ]


def with_tools_as_text(messages: Iterable[Message]) -> list[Message]:
    """The assistant writes out each of its calls, and the user reports the results."""
    plain: list[Message] = []
    follows_result = False
    for message in messages:
        if message["role"] == "tool":
            earlier = f"{plain.pop()['content']}\n" if follows_result else ""
            plain.append(user(f"{earlier}Result: {message['content']}"))
        elif calls := calls_of(message):
            written = ("{name}({arguments})".format_map(each["function"]) for each in calls)
            plain.append(assistant("\n".join(filter(None, [message["content"], *written]))))
        else:
            plain.append(message)
        follows_result = message["role"] == "tool"
    return plain


def with_system_as_text(messages: Iterable[Message]) -> list[Message]:
    """Each system message opens the next message of the user."""
    plain, waiting = list[Message](), list[str]()
    for message in messages:
        if message["role"] == "system":
            waiting.append(message["content"])
        elif message["role"] == "user":
            plain.append(user("\n\n".join([*waiting, message["content"]])))
            waiting = []
        else:
            plain.append(message)
    return plain


def transcript(request: Request) -> str:
    """Write a conversation as lines such as `User: Hello.`, up to where the assistant's next reply begins."""
    lines = [f"Tools: {json.dumps(request.tools, ensure_ascii=False)}"] if request.tools else []
    for message in request.messages:
        (plain,) = with_tools_as_text([message]) if calls_of(message) else [message]
        lines.append(f"{message['role'].title()}: {plain['content']}")
    return "\n".join([*lines, "Assistant:"])
