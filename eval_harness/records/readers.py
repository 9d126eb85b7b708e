"""One class for each format of file that records come in. The content says what a file is, more than its name."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distgen_hf.model.options import Component, Registry

from ..errors import UsageError
from .cells import parse_json
from .columns import Columns
from .delimited import read_delimited
from .nested import flattened, read_json
from .record import Row
from .text import TextFile

BATCH = 128  # rows of a table in memory


@dataclass
class DataFile:
    path: Path
    name: str  # as the user knows it

    @functools.cached_property
    def magic(self) -> bytes:
        """The first four bytes."""
        try:
            with self.path.open("rb") as file:
                return file.read(4)
        except OSError as error:
            raise UsageError(f"cannot read {self.name}: {error.strerror}.") from None

    @functools.cached_property
    def text(self) -> TextFile:
        return TextFile(self.path, self.name)


class Reader(Component):
    def recognises(self, file: DataFile) -> bool:
        raise NotImplementedError

    def rows(self, file: DataFile, columns: Columns) -> Iterator[Row]:
        """Yield each record's cells by their column. `columns` are the names that the user gave."""
        raise NotImplementedError


READERS = Registry("reader", Reader)
register_reader = READERS.register


def read_rows(file: DataFile, columns: Columns) -> Iterator[Row]:
    """The reader that was registered last is asked first."""
    readers = (kind() for kind in reversed(READERS.values()))
    return next(reader for reader in readers if reader.recognises(file)).rows(file, columns)


@register_reader("delimited")
class Delimited(Reader):
    def recognises(self, file: DataFile) -> bool:
        return True

    def rows(self, file: DataFile, columns: Columns) -> Iterator[Row]:
        return read_delimited(file.text, columns)


@register_reader("json")
class Json(Reader):
    def recognises(self, file: DataFile) -> bool:
        """Only a title above a table's header needs the file's name to tell."""
        with file.text.open() as start:
            opens_json = start.read(4096).lstrip().startswith(("{", "["))
        return ".json" in file.name.lower()[-9:] or (opens_json and not re.search(r"(?i)\.[ct]sv(\.gz)?$", file.name))

    def rows(self, file: DataFile, columns: Columns) -> Iterator[Row]:
        return read_json(file.text, columns)


@register_reader("arrow")
class ParquetOrArrow(Reader):
    def recognises(self, file: DataFile) -> bool:
        return file.magic in (b"PAR1", b"\xff\xff\xff\xff")

    def rows(self, file: DataFile, columns: Columns) -> Iterator[Row]:
        return _read_table(file.path, file.name, columns, parquet=file.magic == b"PAR1")


def _read_table(path: Path, name: str, columns: Columns, *, parquet: bool) -> Iterator[Row]:
    number, size = 0, path.stat().st_size
    try:
        with pa.OSFile(str(path)) as file:
            table: Any = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) if parquet else None
            for batch in table.iter_batches(BATCH, use_threads=False) if parquet else pa.ipc.open_stream(file):
                share = number / table.metadata.num_rows if parquet else file.tell() / size
                with_json = [column for column in batch.schema if "arrow.json" in str(column.type)]
                for row in batch.to_pylist():
                    row |= {column.name: _decoded(row[column.name], column.type) for column in with_json}
                    yield from (Row(f"row {number}", share, cells) for cells in flattened(row, name, columns))
                    number += 1
    except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise UsageError(f"{name} is damaged: {str(error).splitlines()[0]}") from None


def _decoded(value: Any, kind: Any) -> Any:
    """Where a list mixes types, as HotpotQA's do, `datasets` stores each entry as JSON."""
    if isinstance(value, list):
        return [_decoded(each, kind.value_type) for each in value]
    if isinstance(value, dict):
        return {key: _decoded(each, kind.field(key).type) for key, each in value.items()}
    return parse_json(value) if value is not None and isinstance(kind, pa.JsonType) else value
