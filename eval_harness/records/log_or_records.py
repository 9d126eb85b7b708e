"""Telling a log with no labels from labelled records."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..storage.atomic import StrPath
from .columns import Columns, plain_name
from .flags import ReadingFlags
from .logs import Log
from .prompts import only_repeats_itself, without_answer
from .readers import BATCH, DataFile, is_event_log, read_rows
from .record import Row, make_record
from .requests import REPLIES, lists_of_messages, messages_of_row
from .sources import Data
from .text import MAX_LINE

LABELLED_SHARE = 0.1  # of conversations that end in a reply which occurs earlier in them
_LOG_FILE = re.compile(r".*\.(jsonl?|ndjson|traj|parquet)(\.gz)?", re.IGNORECASE)


class LogFolder(Data):
    """All the log files in a folder, whatever splits their names may suggest."""

    def _find_files(self, local: Path) -> list[tuple[str, Path]]:
        if (local / "state.json").is_file() or (local / "dataset_dict.json").is_file():  # `datasets` saved it
            return []
        names = sorted(path.relative_to(local) for path in local.rglob("*") if _LOG_FILE.fullmatch(path.name))
        shown = (name for name in names if not any(part.startswith(".") for part in name.parts))
        return [(str(local / name), local / name) for name in shown if (local / name).is_file()]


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
                if not lists_of_messages(row.cells, columns):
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
    answer = paths.get("answer", REPLIES)[0]
    is_answer = plain_name(answer) not in REPLIES and not isinstance(cells.get(answer), bool)
    return is_answer or not paths.keys().isdisjoint(("question", "evidence", "evidence_end"))


def _ends_in_answer(row: Row, columns: Columns) -> bool:
    """Whether the last reply is found earlier, or is a choice. A call of a tool is no answer, nor a repeated action."""
    try:
        messages = messages_of_row(row.cells, columns)
        earlier, reply = without_answer(messages)
        if not reply or messages[len(earlier)].calls or only_repeats_itself(earlier, reply):
            return False
        return make_record(0, row, columns).status in ("ok", "repeated", "yes_no")
    except UsageError:  # such as that it is too long for a record
        return False
