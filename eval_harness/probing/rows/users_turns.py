"""A user's conversations as turns that every chat route takes: roles alternate, and each call has its result."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from ...records import conversations as typed
from ...text.messages import Message, Tool, assistant, call, calls_of, result, tool, user
from .conversation_probes import ACKNOWLEDGED

MOST_TOOLS = 8  # that are defined for filler, since each definition takes room in every row
_UNNAMED = typed.Call("", "tool", "{}")  # stands for the call of a result that was logged without one


def split_turns(messages: Sequence[typed.Message]) -> list[range]:
    """Give the indices of each turn's messages. A turn begins where the user speaks after anyone else."""
    spoken = [(index, each.role) for index, each in enumerate(messages) if each.role != typed.SYSTEM]
    runs = [(role, next(run)[0]) for role, run in itertools.groupby(spoken, lambda each: each[1])]
    starts = [index for place, (role, index) in enumerate(runs) if role == typed.USER or not place]
    return [range(start, stop) for start, stop in itertools.pairwise([*starts, len(messages)])]


def whole_turn(messages: Iterable[typed.Message], numbers: Iterator[int]) -> list[Message]:
    """Give one turn in OpenAI's schema, without any system message. Its calls get new ids, from the `numbers`.

    Messages of one role that follow each other are joined. A turn that lacks the user's first words or the assistant's
    last gets a few. Any role other than the user's and the assistant's counts as a tool's.
    """
    spoken = [each for each in messages if each.role != typed.SYSTEM]
    asked = list(itertools.takewhile(lambda each: each.role == typed.USER, spoken))
    turn, said = [user(_text_of(asked) or "Go on.")], list[typed.Message]()
    for is_assistant, run in itertools.groupby(spoken[len(asked) :], lambda each: each.role == typed.ASSISTANT):
        if is_assistant:
            said = list(run)
        else:
            turn += _calls_and_results(said, list(run), numbers)
            said = []
    if any(each.calls for each in said):
        return [*turn, *_calls_and_results(said, [], numbers), assistant(ACKNOWLEDGED)]
    return [*turn, assistant(_text_of(said) or ACKNOWLEDGED)]


def with_texts(turn: Iterable[Message], change: Callable[[str], str]) -> list[Message]:
    """Apply a change to each content, and to the JSON of each call's arguments."""

    def changed(each: Message) -> Message:
        return each | {"function": each["function"] | {"arguments": change(each["function"]["arguments"])}}

    return [
        message
        | {"content": message["content"] and change(message["content"])}
        | ({"tool_calls": list(map(changed, calls_of(message)))} if calls_of(message) else {})
        for message in turn
    ]


def tool_names(turn: Iterable[Message]) -> set[str]:
    return {each["function"]["name"] for message in turn for each in calls_of(message)}


def commonest_tools(turns: Iterable[list[Message]]) -> set[str]:
    counts = Counter(name for turn in turns for name in sorted(tool_names(turn)))
    return {name for name, _ in counts.most_common(MOST_TOOLS)}


def definitions(names: Iterable[str]) -> list[Tool]:
    """A log need not hold its tools' definitions, so each is defined by its name alone."""
    return [tool(name, "A tool.", {}) for name in sorted(names)]


def samples_of(turns: Iterable[list[Message]]) -> list[list[Message]]:
    """Give short turns that have every kind of message of these, such as several calls at once."""
    samples, seen = [], set[tuple[str, bool, bool, bool]]()
    for turn in turns:
        kinds = {(each["role"], bool(each["content"]), bool(calls_of(each)), bool(calls_of(each)[1:])) for each in turn}
        if not kinds <= seen:
            seen |= kinds
            samples.append(with_texts(turn, lambda text: '{"a": "b"}'))
    return samples


def _calls_and_results(
    said: list[typed.Message], results: list[typed.Message], numbers: Iterator[int]
) -> list[Message]:
    """A result belongs to the call that has its id, or else to the first that has no result."""
    waiting, pairs = [each for message in said for each in message.calls], []
    for each in results:
        own = next((made for made in waiting if made.id == each.call_id), waiting[0] if waiting else _UNNAMED)
        if waiting:
            waiting.remove(own)
        pairs.append((own, each.text))
    pairs += [(made, "") for made in waiting]
    ids = [f"c{number:08}" for number in itertools.islice(numbers, len(pairs))]
    calls = [call(new, _valid_name(made.name), _arguments(made)) for new, (made, _) in zip(ids, pairs, strict=True)]
    answers = [result(new, text or "(empty)") for new, (_, text) in zip(ids, pairs, strict=True)]
    return [assistant(_text_of(said), calls), *answers]


def _arguments(made: typed.Call) -> dict[str, object]:
    """Templates take only a mapping, and a custom tool's input is any text."""
    try:
        parsed = json.loads(made.arguments or "{}")
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": made.arguments}


def _valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or _UNNAMED.name


def _text_of(messages: Iterable[typed.Message]) -> str:
    return "\n\n".join(each.text for each in messages if each.text)
