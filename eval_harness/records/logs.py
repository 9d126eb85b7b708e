"""An agent's log with no labels, read as a stream of messages: from conversations, requests or events."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import UsageError, at_place
from .columns import Columns
from .conversations import (
    ASSISTANT,
    SYSTEM,
    USER,
    WHAT_IS_READ,
    Message,
    read_conversation,
)
from .events import read_events
from .readers import DataFile, is_event_log, parsed_lines, read_rows
from .requests import lists_of_messages, messages_of_row
from .sources import Data

MAX_BYTES = 2**30  # of all of a log's files
UNIQUE_ID = 20  # characters. A provider's ids of calls are longer, and those of made-up data, which repeat, shorter


class Text(NamedTuple):
    """The text of a message, or the arguments of one of its calls."""

    text: str
    role: str
    is_arguments: bool
    is_new: bool  # no earlier conversation of the log had this message in its history
    conversation: int  # from 0, in the order in which they begin
    place: str  # of its line or row
    message: int  # from 0 in its conversation. Messages of the assistant that follow each other are one
    turn: int  # the number of the user's messages up to here
    start: int  # the characters of its conversation before it


@dataclass(slots=True)
class _Thread:
    """How far one conversation has been read."""

    number: int
    message: int = -1
    turn: int = 0
    characters: int = 0
    role: str = ""
    history: int = 0  # a hash of its messages, other than system prompts, which may hold the time


class Log:
    """The counts are complete once `texts` has been read to its end."""

    def __init__(self, data: Data) -> None:
        self.data, self.share = data, 0.0
        self.conversations = self.repeated_messages = 0
        self.other_events = Counter[str]()  # those with no message, by their type
        self.roles = Counter[str]()  # of the messages
        self.files_left_out: list[str] = []
        self._seen: set[int] = set()

    def require_size(self) -> None:
        if (size := sum(path.stat().st_size for _, path in self.data.files)) > MAX_BYTES:
            problem = f"{self.data.source} has {size / 2**20:,.0f} MiB, past the limit of {MAX_BYTES >> 20:,} for a log"
            raise UsageError(f"{problem}. Audit a part of it.")

    def texts(self) -> Iterator[Text]:
        for done, (name, path) in enumerate(self.data.files):
            file, before = DataFile(path, name), self.conversations
            shown = f"{path.name}, " if len(self.data.files) > 1 else ""
            messages = self._of_events(file) if is_event_log(file, self.data.columns) else self._of_rows(file)
            for thread, place, share, message in messages:
                self.share = (done + share) / len(self.data.files)
                yield from self._texts_of(message, thread, shown + place)
            if self.conversations == before:
                self.files_left_out.append(path.name)
        if not self.conversations:
            raise UsageError(f"{self.data.source} holds no conversation. {WHAT_IS_READ}.")

    def _of_events(self, file: DataFile) -> Iterator[tuple[_Thread, str, float, Message]]:
        threads: dict[Hashable, _Thread] = {}
        for line, conversation, entry, kind in read_events(parsed_lines(file.text)):
            if entry is None:
                self.other_events[kind[:40]] += 1
                continue
            if conversation not in threads:
                threads[conversation] = self._begin()
            with at_place(f"{file.name}, line {line}"):
                messages = read_conversation([entry])
            for message in messages:
                yield threads[conversation], f"line {line}", line / (file.text.line_count + 1), message

    def _of_rows(self, file: DataFile) -> Iterator[tuple[_Thread, str, float, Message]]:
        columns = self.data.columns
        if len(self.data.files) > 1 and not _opens_with_conversation(file, columns):
            return
        for place, share, cells in read_rows(file, columns):
            with at_place(f"{file.name}, {place}"):
                messages = messages_of_row(cells, columns)
            thread = self._begin()
            yield from ((thread, place, share, message) for message in messages)

    def _begin(self) -> _Thread:
        self.conversations += 1
        return _Thread(self.conversations - 1)

    def _texts_of(self, message: Message, thread: _Thread, place: str) -> Iterator[Text]:
        role = message.role
        texts = [(message.text, False), *((call.arguments, True) for call in message.calls)]
        calls = [(call.id, "".join(call.arguments.split())) for call in message.calls]  # a client may respace them
        if role != SYSTEM:
            thread.history = hash((thread.history, role, message.text, *calls))
        if not role == thread.role == ASSISTANT:
            thread.message += 1
            thread.turn += role == USER
            thread.role = role
            self.roles[role] += 1
        is_new = role != ASSISTANT or self._is_new(thread.history, calls)
        for text, is_arguments in texts:
            if text:
                where = thread.number, place, thread.message, thread.turn, thread.characters
                yield Text(text, role, is_arguments, is_new, *where)
                thread.characters += len(text)

    def _is_new(self, history: int, calls: list[tuple[str, str]]) -> bool:
        """A request repeats the history so far. Where that was shortened, the ids of its calls still give it away."""
        keys = [hash(call) for call in calls if len(call[0]) >= UNIQUE_ID] or [history]
        is_new = self._seen.isdisjoint(keys)
        self._seen.update(keys)
        self.repeated_messages += not is_new
        return is_new


def _opens_with_conversation(file: DataFile, columns: Columns) -> bool:
    """A folder of logs also holds indexes, settings and empty files."""
    if not file.path.stat().st_size:
        return False
    return any(lists_of_messages(row.cells, columns) for row in itertools.islice(read_rows(file, columns), 1))
