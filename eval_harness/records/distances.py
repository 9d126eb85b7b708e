"""The distance of each of a user's records, measured in one pass and in bounded memory."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.histogram import share_outside
from ..errors import UsageError
from ..progress import Bars
from ..text.counting import TokenCounter
from .columns import CHAT
from .record import STATUSES, Record
from .sample import Sample
from .sources import Data

BATCH_CHARACTERS = 2**20
MAX_PROBLEMS = 10_000  # of each file, that are listed with their text


@dataclass
class Measured:
    """Five bytes a record."""

    distances: "array[int]" = field(default_factory=lambda: array("i"))  # -1 where there is none
    statuses: bytearray = field(default_factory=bytearray)
    counts: Counter[int] = field(default_factory=Counter)
    problems: list[tuple[str, int, str, str, str, str]] = field(default_factory=list)
    example: Record | None = None  # the first that was measured
    questions_first: int = 0  # among those that were

    def table(self) -> pd.DataFrame:
        distances = np.frombuffer(self.distances, np.intc)
        columns = {"record": range(len(distances)), "distance": pd.arrays.IntegerArray(distances, distances < 0)}
        return pd.DataFrame(columns | {"status": pd.Categorical.from_codes(np.array(self.statuses), list(STATUSES))})

    def summary(self, name: str, band: tuple[int, int]) -> dict[str, Any]:
        measured = self.table()["distance"].dropna()
        return {
            "name": name,
            "records": len(self.statuses),
            "statuses": {
                status: self.statuses.count(code)
                for code, status in enumerate(STATUSES)
                if status != "elsewhere" or code in self.statuses
            },
            "smallest": int(measured.min()),
            "median": float(measured.median()),
            "largest": int(measured.max()),
            "outside_band": share_outside(self.counts, band),
            "question_first": self.questions_first,
        }


def measure(data: Data, counter: TokenCounter, bars: Bars, sample: Sample | None) -> Measured:
    found, codes = Measured(), {status: code for code, status in enumerate(STATUSES)}
    last, has_question = None, False
    bars.show(data.name, "reading", 0, 100)
    for batch in _batches(data.records()):
        sourced = [(record.context + record.between, end) for record in batch if (end := _source_end(record))]
        distances = counter.distances([context for context, _ in sourced], [end for _, end in sourced])
        found.counts.update(distances)
        remaining = iter(distances)
        for record in batch:
            found.distances.append(next(remaining) if _source_end(record) else -1)
            found.statuses.append(codes[record.status])
            if record.status != "ok" and len(found.problems) < MAX_PROBLEMS:
                texts = record.question[:200], record.answer[:200]
                found.problems.append((data.name, record.number, record.place, record.status, *texts))
            if _source_end(record):
                found.example = found.example or record
                found.questions_first += record.question_first
            last, has_question = record, has_question or bool(record.question)
            if sample:
                sample.add(record)
        bars.show(data.name, "reading", int(100 * data.share), 100, f"{len(found.statuses):,} records")
    bars.drop(data.name)
    if data.notice:
        bars.say(f"{data.notice}.")
    if last and not has_question:
        problem = f"the question is empty in every record of {data.source}, so there is no distance to measure"
        raise UsageError(f"{problem}. It was read as {last.reading}.")
    if last and not found.counts:
        _, _, place, status, *_ = found.problems[0]
        advice = " If it is an agent's log, add --log." if last.reading.shape is CHAT else ""
        raise UsageError(
            f"no record of {data.source} has a source to measure from. The first, at {place}: {STATUSES[status]}. "
            f"It was read as {last.reading}. Check --answer-column, or give evidence.{advice}"
        )
    return found


def _source_end(record: Record) -> int | None:
    return record.source[1] if record.source and record.status != "elsewhere" else None


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += (
            len(record.context + record.between) + len(record.question) + 200
        )  # so that empty records fill a batch too
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch
