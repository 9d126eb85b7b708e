"""An agent's log with no labels, read as a stream of messages: from conversations, requests or events."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UsageError, at_place
from ..storage.atomic import StrPath
from .cells import follow, unpacked
from .columns import Columns, plain_name
from .conversations import (
    ASSISTANT,
    SYSTEM,
    USER,
    WHAT_IS_READ,
    Message,
    is_conversation,
    is_message,
    read_conversation,
    system_prompt,
)
from .events import read_events
from .flags import ReadingFlags
from .prompts import only_repeats_itself, without_answer
from .readers import BATCH, DataFile, is_event_log, parsed_lines, read_rows
from .record import Row, make_record
from .sources import Data
from .text import MAX_LINE

MAX_BYTES = 2**30  # of all of a log's files
LABELLED_SHARE = 0.1  # of conversations that end in a reply which occurs earlier in them
UNIQUE_ID = 20  # characters. A provider's ids of calls are longer, and those of made-up data, which repeat, shorter
_LOG_FILE = re.compile(r".*\.(jsonl?|ndjson|traj|parquet)(\.gz)?", re.IGNORECASE)
_REQUESTS = ("request", "body")
_REPLIES = ("response", "output", "completion")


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


class LogFolder(Data):
    """All the log files in a folder, whatever splits their names may suggest."""

    def _find_files(self, local: Path) -> list[tuple[str, Path]]:
        if (local / "state.json").is_file() or (local / "dataset_dict.json").is_file():  # `datasets` saved it
            return []
        names = sorted(path.relative_to(local) for path in local.rglob("*") if _LOG_FILE.fullmatch(path.name))
        shown = (name for name in names if not any(part.startswith(".") for part in name.parts))
        return [(str(local / name), local / name) for name in shown if (local / name).is_file()]


class Log:
    """The counts are complete once `texts` has been read to its end."""

    def __init__(self, data: Data) -> None:
        self.data, self.share = data, 0.0
        self.conversations = self.repeated_messages = self.other_events = 0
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
        for line, conversation, entry in read_events(parsed_lines(file.text)):
            if entry is None:
                self.other_events += 1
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
                messages = _messages_of_row(cells, columns)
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


def open_log_or_records(source: StrPath | None, flags: ReadingFlags, *, is_log: bool | None) -> Log | Data:
    """Where `is_log` is None, the content decides."""
    of_records = flags.model_copy(update=dict.fromkeys(("context_column", "split", "subset"))).as_words()
    if is_log and of_records:
        raise UsageError(f"{of_records[0]} is for labelled records, and --log for a log with no labels. Give only one.")
    if is_log is False or of_records or source is None:
        return flags.open(source)
    if Path(source).expanduser().is_dir() and not (flags.split or flags.subset):
        folder = LogFolder(os.fspath(source), flags.columns())
        if folder.files and (is_log or _is_unlabelled(folder)):
            return Log(folder)
    data = flags.open(source)
    return Log(data) if is_log or _is_unlabelled(data) else data


def _is_unlabelled(data: Data) -> bool:
    """Whether these are conversations with no column of labels, whose last replies seldom occur earlier in them."""
    columns, labelled, characters = data.columns, [], 0
    for name, path in data.files:
        file = DataFile(path, name)
        try:
            if is_event_log(file, columns) and file.text.characters > MAX_LINE:
                return True
            for row in read_rows(file, columns):
                if not _conversations_in(row.cells, columns):
                    break
                if _has_labels(row.cells, columns):
                    return False
                labelled.append(_ends_in_answer(row, columns))
                characters += len(str(row.cells))
                if len(labelled) == BATCH or characters > MAX_LINE // 4:
                    return sum(labelled) < LABELLED_SHARE * len(labelled)
        except UsageError:  # which is raised again when the file is read
            continue
    return sum(labelled) < LABELLED_SHARE * len(labelled)


def _has_labels(cells: Mapping[str, Any], columns: Columns) -> bool:
    paths = columns.match(cells).with_conversation_in(cells).paths
    answer = paths.get("answer", _REPLIES)[0]
    is_answer = plain_name(answer) not in _REPLIES and not isinstance(cells.get(answer), bool)
    return is_answer or not paths.keys().isdisjoint(("question", "evidence", "evidence_end"))


def _ends_in_answer(row: Row, columns: Columns) -> bool:
    """Whether the last reply is found earlier, or is a choice. A call of a tool is no answer, nor a repeated action."""
    try:
        messages = _messages_of_row(row.cells, columns)
        earlier, reply = without_answer(messages)
        if not reply or messages[len(earlier)].calls or only_repeats_itself(earlier, reply):
            return False
        return make_record(0, row, columns).status in ("ok", "repeated", "yes_no")
    except UsageError:  # such as that it is too long for a record
        return False


def _opens_with_conversation(file: DataFile, columns: Columns) -> bool:
    """A folder of logs also holds indexes, settings and empty files."""
    if not file.path.stat().st_size:
        return False
    return any(_conversations_in(row.cells, columns) for row in itertools.islice(read_rows(file, columns), 1))


def _request_in(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = (cells[key] for key in _REQUESTS if isinstance(cells.get(key), Mapping))
    return _request_in(request) if (request := next(inner, None)) else cells


def _conversations_in(cells: Mapping[str, Any], columns: Columns) -> dict[str, Any]:
    """Give the row's lists of messages by their column, other than its reply. A table may spell them as JSON."""
    if columns.context:
        cell = cells[columns.context] if columns.context in cells else follow(cells, columns.context.split("."))
        candidates = {columns.context: cell}
    else:
        candidates = {name: cell for name, cell in _request_in(cells).items() if name not in _REPLIES}
    spelt = (name for name, cell in candidates.items() if isinstance(cell, str) and re.match(r"\s*\[\s*\{", cell))
    candidates |= {name: unpacked(candidates[name]) for name in spelt}
    return {name: cell for name, cell in candidates.items() if is_conversation(cell)}


def _messages_of_row(cells: Mapping[str, Any], columns: Columns) -> list[Message]:
    request, found = _request_in(cells), _conversations_in(cells, columns)
    if request.get("previous_response_id"):
        problem = "has a previous_response_id, so the server kept its history, and the distances cannot be counted"
        raise UsageError(f"{problem}. Save each conversation with all of its items.")
    if len(found) > 1:
        raise UsageError(f"has conversations in {' and '.join(found)}. Name one with --context-column.")
    if not found:
        raise UsageError(f"has no list of messages. Its keys are: {', '.join(cells)[:200]}. {WHAT_IS_READ}.")
    system = system_prompt(request.get("system") or request.get("instructions"))
    replies = (_reply_in(cells[key]) for key in _REPLIES if key in cells and key not in found)
    return system + read_conversation(*found.values()) + read_conversation(next(filter(None, replies), []))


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
