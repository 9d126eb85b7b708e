import copy
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..errors import UsageError, at_place
from .change import RowEdit, users_function

if TYPE_CHECKING:
    from ..text.messages import Message
    from ..text.rows import Branch, Context
    from ..text.tokens import Tokens


class Compact(RowEdit):
    """Pass each conversation through a function of yours, from messages to messages in OpenAI's schema."""

    key, values = "compact", "FILE.py:NAME"

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self._function, self._identity = users_function(value, "compact.py:keep_last_turns")
        self._known: dict[
            str, list[Message]
        ] = {}  # by a hash, since rows are planned again and a summary may cost money

    def identity(self) -> str:
        return self._identity

    def require_kind_of_rows(self, *, is_conversation: bool) -> None:
        if not is_conversation:
            remedy = "Use --probe tool_result or instruction, or give conversations as --filler or --data"
            raise UsageError(f"--compact needs rows that are conversations. {remedy}.")

    def edit(self, context: "Context", tokens: "Tokens") -> Iterator["Context"]:
        with at_place(f"--compact {self._identity}"):
            for branch in context.branches:
                yield _with_messages(context, branch, self._compacted(context.messages(branch)))

    def _compacted(self, messages: list["Message"]) -> list["Message"]:
        from ..text.schema import checked_conversation

        key = hashlib.sha256(json.dumps(messages).encode()).hexdigest()
        if key not in self._known:
            try:
                compacted = self._function(copy.deepcopy(messages))
            except Exception as error:  # a user's function may fail in any way
                raise UsageError(f"failed with {type(error).__name__}: {error}") from None
            with at_place("what it returned"):
                self._known[key] = checked_conversation(compacted)
        return self._known[key]


def _with_messages(context: "Context", branch: "Branch", messages: list["Message"]) -> "Context":
    """Give the row with these messages. Its sources keep their distances, as labels of where they lay."""
    from ..text.messages import texts_of
    from ..text.rows import Conversation

    assert context.conversation
    assert branch.question
    template, question = context.conversation.template, branch.question._replace(text=messages[-1]["content"])
    template = template.for_messages(messages)
    prompt = template.prompt(messages, question.cue)
    cut = max(len(prompt) - len(template.query(*question)), 1)
    answer = re.compile(rf"(?i)(?<![a-z0-9]){re.escape(template.tokens.answer_text(branch.answer))}(?![a-z0-9])")
    kept = {"kept": any(map(answer.search, texts_of(messages)))} if branch.source_span else {}
    moved = replace(context, branches=[branch]).spliced(0, branch.cut, prompt[:cut])
    row = replace(moved.branches[0], query=prompt[cut:], question=question, columns=branch.columns | kept)
    conversation = Conversation(template, [messages[:-1]], [cut], is_compacted=True)
    return replace(moved, ids=prompt[:cut], branches=[row], conversation=conversation)
