"""A user's file of conversations as filler, in whole turns. A conversation with a likely secret stays out."""

import functools
import hashlib
import itertools
import json
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from distgen_hf.hub.secrets import secret_lines

from ...backends.grading import holds
from ...errors import UsageError, at_place
from ...records.columns import Columns
from ...records.documents import MAX_BYTES, SECRETS_NAMED
from ...records.identifiers import unescaped
from ...records.readers import DataFile, read_rows
from ...records.requests import lists_of_messages, messages_of_row
from ...storage.json_files import short_hash
from ...text.messages import Message, texts_of
from ...text.template import Template
from .fillers import Filler
from .probe import Payload, Probe
from .turn_fillers import RealTurns, TurnRenderer
from .turns import Turn
from .users_turns import MOST_TOOLS, commonest_tools, definitions, samples_of, split_turns, tool_names, whole_turn

MOST_CHARACTERS = 2**23  # of the turns that are read, which come to about two million tokens
_JSON_FILE = re.compile(r"(?i).*\.(jsonl?|ndjson|traj)(\.gz)?")


class Read(NamedTuple):
    turns: list[list[Message]]  # in the file's order, each once
    sha256: str
    notice: str


class ConversationFiller(Filler, RealTurns):
    """Turns follow each other as they do in the file, and none occurs twice in a row."""

    def __init__(self, probe: Probe, path: Path) -> None:
        super().__init__(probe)
        status = path.stat()
        with at_place(f"--filler {path}"):
            self._turns, self.sha256, self.notice = _read(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        self.tools, self.samples = definitions(commonest_tools(self._turns)), samples_of(self._turns)
        self._renderers = functools.cache(lambda template: TurnRenderer(template, self._turns))

    def turns(self, template: Template, rng: random.Random, payloads: Sequence[Payload]) -> list[Iterator[Turn]]:
        avoided = {text for each in payloads for text in (each.key, "".join(each.words))}

        def is_harmless(number: int) -> bool:
            text = " ".join(texts_of(self._turns[number]))
            return not any(holds(text, each) for each in avoided)

        first, count = rng.randrange(len(self._turns)), len(self._turns)
        lap = [*range(first, count), *range(first)]
        return [self._renderers(template)(filter(is_harmless, half)) for half in (lap[: count // 2], lap[count // 2 :])]


def holds_conversations(path: Path) -> bool:
    """Whether this is a file of JSON that opens with a conversation, or with an event of one."""
    if not (_JSON_FILE.fullmatch(path.name) and path.is_file()):
        return False
    with at_place(f"--filler {path}"):
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"is past the limit of {MAX_BYTES // 2**20} MiB. Give a part of it.")
        return _opens_with_conversation(path, path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=4)
def _opens_with_conversation(path: Path, *stamp: int) -> bool:
    rows = itertools.islice(read_rows(DataFile(path, path.name), Columns()), 1)
    return any(lists_of_messages(row.cells, Columns()) for row in rows)


@functools.lru_cache(maxsize=4)
def _read(path: Path, *stamp: int) -> Read:
    """`stamp` shows whether the file has changed. A log of requests repeats its turns, so each is taken only once."""
    turns, secrets, seen = list[list[Message]](), list[str](), dict[str, bool]()
    numbers, characters = itertools.count(), 0
    for place, _, cells in read_rows(DataFile(path, path.name), Columns()):
        if characters > MOST_CHARACTERS:
            break
        with at_place(place):
            messages = messages_of_row(cells, Columns())
        own = {short_hash(part): part for part in (messages[each.start : each.stop] for each in split_turns(messages))}
        new = {key: whole_turn(part, numbers) for key, part in own.items() if key not in seen}
        texts = {key: "\n".join(texts_of(turn)) for key, turn in new.items()}
        seen |= {key: bool(secret_lines(unescaped(text).text, "turn.txt")) for key, text in texts.items()}
        characters += sum(map(len, texts.values()))
        if any(map(seen.get, own)):
            secrets.append(place)
        else:
            turns += new.values()
    defined = commonest_tools(turns)
    usable = [turn for turn in turns if tool_names(turn) <= defined]
    left_out = _describe_left_out(secrets, len(turns) - len(usable))
    if not usable:
        raise UsageError(f"has no turn that can be used.{left_out}")
    start = "the start of " if characters > MOST_CHARACTERS else ""
    notice = f"The filler is made of {len(usable):,} of the turns in {start}{path}."
    return Read(usable, hashlib.sha256(json.dumps(usable).encode()).hexdigest()[:16], notice + left_out)


def _describe_left_out(secrets: list[str], with_rare_tools: int) -> str:
    places = ", ".join(secrets[:SECRETS_NAMED]) + (" and more" if len(secrets) > SECRETS_NAMED else "")
    words = f" Conversations with a likely secret are left out, {len(secrets):,} in all: {places}." if secrets else ""
    if with_rare_tools:
        words += (
            f" Turns that call other tools than the {MOST_TOOLS} commonest are left out, {with_rare_tools:,} in all."
        )
    return words
