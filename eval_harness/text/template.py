"""Conversations in one model's tokens, through its chat template.

A *turn* is a message of the user with all that answers it: calls, their results and the assistant's reply. Its tokens
run from the start of the user's text to the start of the next such text, so they end with the next message's header.
A row is then an opening, any turns and a query side by side, and a cut lies just before the question's text.
"""

import bisect
import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenizers import Tokenizer

from ..errors import UsageError
from .messages import (
    Message,
    Request,
    Tool,
    assistant,
    calls_of,
    transcript,
    user,
    with_parsed_arguments,
    with_system_as_text,
    with_tools_as_text,
)
from .tokens import Ids, Tokens

Span = tuple[int, int]  # half-open
TRANSCRIPT, TOOLS_AS_TEXT, SYSTEM_AS_TEXT = "transcript", "tools_as_text", "system_as_text"
_BEFORE = [user("Hello."), assistant("Hello.")]  # precedes a turn that is measured, since a first one may be special
_NEXT = user("Distgen asks next.")  # and this follows it, since a last one may be special too


class Unrenderable(UsageError):
    """A chat template fails on a conversation, leaves a part of it out, or does not render each turn on its own."""


class Place(NamedTuple):
    """Characters of a message's content, or of the arguments of one of its calls."""

    message: int
    start: int
    end: int
    call: int | None = None


class Encoded(NamedTuple):
    ids: Ids
    ends: list[int]  # the character at which each token ends

    def token_at(self, character: int) -> int:
        return bisect.bisect_right(self.ends, character)


class Template:
    """One way to render conversations that use these tools. `plain` names what is written as text, if anything."""

    def __init__(self, tokens: Tokens, tools: Sequence[Tool], plain: Sequence[str] = ()) -> None:
        self.tokens, self.plain = tokens, list(plain)
        self._tools = [] if TOOLS_AS_TEXT in plain else list(tools)
        self._core: Tokenizer = tokens.whole_text_tokenizer
        self._before = self.opening(_BEFORE)
        self._next = self.prompt([*_BEFORE, _NEXT])[len(self._before) :]

    @classmethod
    def choose(
        cls, tokens: Tokens, tools: Sequence[Tool], opening: list[Message], turns: list[list[Message]], *, as_text: bool
    ) -> "Template":
        """Give the least plain rendering that shows all of an opening and of these turns, each turn on its own."""
        messages, failure = list(itertools.chain(opening, *turns)), None
        has_tools, has_system = any(map(calls_of, messages)), any(each["role"] == "system" for each in messages)
        needed = [*[SYSTEM_AS_TEXT] * has_system, *[TOOLS_AS_TEXT] * has_tools]
        choices = [each for count in range(len(needed) + 1) for each in itertools.combinations(needed, count)]
        for plain in choices[-1:] if as_text else choices:
            try:
                template = cls(tokens, tools, [*[TRANSCRIPT] * (not tokens.tokenizer.chat_template), *plain])
                template.require_shown([*messages, _NEXT])
                pieces = [template.opening(opening), *map(template.turn, turns * 2), template.query(_NEXT["content"])]
                template.require_whole(list(itertools.chain(*pieces)), [*opening, *itertools.chain(*turns * 2), _NEXT])
            except Unrenderable as error:
                failure = error
            else:
                return template
        raise Unrenderable(f"{failure} Name a --tokenizer with another template, or probe rows without roles.")

    def for_messages(self, messages: Sequence[Message]) -> "Template":
        """Give this rendering if it shows all of an edited conversation, or else one with its system messages as text.

        A summary is often a second system message, which many templates refuse or leave out.
        """
        try:
            self.require_shown(messages)
        except Unrenderable:
            if SYSTEM_AS_TEXT in self.plain:
                raise
            return self._with_system_as_text.for_messages(messages)
        return self

    @functools.cached_property
    def _with_system_as_text(self) -> "Template":
        return Template(self.tokens, self._tools, [*self.plain, SYSTEM_AS_TEXT])

    def request(self, messages: Sequence[Message]) -> Request:
        """Give what is rendered of a conversation, which is also what a chat route is sent."""
        sent = with_system_as_text(messages) if SYSTEM_AS_TEXT in self.plain else list(messages)
        return Request(with_tools_as_text(sent) if TOOLS_AS_TEXT in self.plain else sent, self._tools)

    def prompt(self, messages: Sequence[Message], cue: str = "") -> Ids:
        """Encode a whole conversation, with the reply begun by the `cue` where the back end allows that."""
        return self._encode(self._text(messages, cue)).ids

    def opening(self, messages: Sequence[Message]) -> Ids:
        """Encode the start of a row, up to the text of the user's next message."""
        encoded = self._encode(text := self._text([*messages, _NEXT]))
        return encoded.ids[: encoded.token_at(text.rfind(_NEXT["content"]))]

    def turn(self, messages: Sequence[Message]) -> Ids:
        ids = self._after_first_turn(self.prompt([*_BEFORE, *messages, _NEXT]))
        if ids[-len(self._next) :] != self._next:
            raise self._not_additive()
        return ids[: -len(self._next)]

    def query(self, question: str, cue: str = "") -> Ids:
        return self._after_first_turn(self.prompt([*_BEFORE, user(question)], cue))

    def span_in_opening(self, messages: Sequence[Message], place: Place) -> Span:
        """Give the tokens that hold any of these characters."""
        whole = [*messages, _NEXT]
        text, held = self._text(whole), _text_at(whole, place)
        # A template may escape or trim a text, so a letter's place shows only in what changes with that letter.
        letters = [at for at in range(place.start, place.end) if held[at].isalnum()] or [place.start, place.end - 1]
        first, last = (_first_change(text, self._text(_altered(whole, place, at))) for at in (letters[0], letters[-1]))
        closing = held[letters[-1] + 1 : place.end]
        last += len(closing) if text.startswith(closing, last + 1) else 0
        encoded = self._encode(text)
        return encoded.token_at(first), bisect.bisect_right(encoded.ends, encoded.ends[encoded.token_at(last)])

    def span_in_turn(self, messages: Sequence[Message], place: Place) -> Span:
        start, end = self.span_in_opening([*_BEFORE, *messages], place._replace(message=place.message + len(_BEFORE)))
        return start - len(self._before), end - len(self._before)

    def require_shown(self, messages: Sequence[Message]) -> None:
        """Refuse a conversation of which the template would leave out any text, call or result."""
        marks = (f"DISTGEN{number}MARK" for number in itertools.count())
        marked = [_marked(message, marks) for message in messages]
        text = self._text(marked)
        for message in marked:
            if any(mark not in text for mark in re.findall(r"DISTGEN\d+MARK", json.dumps(message))):
                what = "a call, or the text beside it" if calls_of(message) else f"the {message['role']}'s message"
                raise Unrenderable(f"the chat template of {self.tokens.name} leaves out {what}.")

    def require_whole(self, ids: Ids, messages: Sequence[Message], cue: str = "") -> None:
        """Refuse a prompt that was put together from turns, unless the template renders the whole in the same way."""
        if ids != self.prompt(messages, cue):
            raise self._not_additive()

    def _after_first_turn(self, ids: Ids) -> Ids:
        if ids[: len(self._before)] != self._before:
            raise self._not_additive()
        return ids[len(self._before) :]

    def _not_additive(self) -> Unrenderable:
        problem = "renders a turn differently in different places, so its distances would not be exact"
        return Unrenderable(f"the chat template of {self.tokens.name} {problem}.")

    def _text(self, messages: Sequence[Message], cue: str = "") -> str:
        request, tokens = self.request(messages), self.tokens
        if TRANSCRIPT in self.plain:
            return tokens.text(tokens.automatic) + transcript(request) + (f" {cue.lstrip()}" if cue else "")
        try:
            text = tokens.render(with_parsed_arguments(request.messages), request.tools, add_generation_prompt=True)
        except Exception as error:  # a template is a program, and fails in ways of its own
            raise Unrenderable(f"the chat template of {tokens.name} failed ({error}).") from None
        return text + tokens.before_reply + cue

    def _encode(self, text: str) -> Encoded:
        encoding = self._core.encode(text, add_special_tokens=False)
        return Encoded(encoding.ids, [end for _, end in encoding.offsets])


def _marked(message: Message, marks: Iterator[str]) -> Message:
    """Give a message of the same shape, with a mark in place of each of its texts."""
    marked = message | ({"content": next(marks)} if message["content"] else {})
    if calls := calls_of(message):
        arguments = (json.loads(each["function"]["arguments"]) for each in calls)
        with_marks = (json.dumps({key: next(marks) for key in keys or ["text"]}) for keys in arguments)
        marked["tool_calls"] = list(map(_with_arguments, calls, with_marks))
    return marked


def _with_arguments(call: Message, arguments: str) -> Message:
    return call | {"function": call["function"] | {"arguments": arguments}}


def _text_at(messages: Sequence[Message], place: Place) -> str:
    message = messages[place.message]
    return message["content"] if place.call is None else calls_of(message)[place.call]["function"]["arguments"]


def _altered(messages: Sequence[Message], place: Place, at: int) -> list[Message]:
    """Change one character into a digit, which leaves JSON valid both in a string and in a number."""
    held, message = _text_at(messages, place), messages[place.message]
    text = held[:at] + ("2" if held[at] == "1" else "1") + held[at + 1 :]
    if place.call is None:
        message = message | {"content": text}
    else:
        calls = enumerate(calls_of(message))
        message = message | {
            "tool_calls": [_with_arguments(each, text) if n == place.call else each for n, each in calls]
        }
    return [*messages[: place.message], message, *messages[place.message + 1 :]]


def _first_change(text: str, other: str) -> int:
    if text == other:
        raise Unrenderable("the chat template leaves out the source.")
    return next(place for place, (one, two) in enumerate(itertools.zip_longest(text, other)) if one != two)
