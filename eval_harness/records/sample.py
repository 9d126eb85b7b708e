"""A random sample of a user's records, of bounded size."""

import hashlib
import heapq
from collections import Counter
from dataclasses import replace

from ..progress import Bars
from .record import Record
from .sources import Data

PROBED, TRAINED = (4096, 2**25), (2**20, 2**29)  # the most records, and the most characters in them


class Sample:
    """The records with a source that rank first by a hash of their number, so the file's format plays no part."""

    def __init__(self, seed: int, name: str = "", limits: tuple[int, int] = PROBED) -> None:
        self.seed, self.name, self.statuses = seed, name, Counter[str]()
        self.notice, (self._most_records, self._most_characters) = "", limits
        self._heap: list[tuple[int, int, Record]] = []
        self._characters = 0
        self._bar = -(2**64)  # the best rank that was turned away

    def add(self, record: Record) -> None:
        self.statuses[record.status] += 1
        rank = -int.from_bytes(hashlib.blake2b(f"{self.seed}/{record.number}".encode(), digest_size=8).digest())
        if record.source is None or rank < self._bar:
            return
        heapq.heappush(self._heap, (rank, record.number, replace(record, between="") if record.between else record))
        self._characters += _size(record)
        while len(self._heap) > self._most_records or self._characters > self._most_characters:
            self._bar, _, dropped = heapq.heappop(self._heap)
            self._characters -= _size(dropped)

    @property
    def records(self) -> list[Record]:
        return [record for _, _, record in sorted(self._heap, reverse=True)]


def sample_of(data: Data, seed: int, bars: Bars, limits: tuple[int, int] = PROBED) -> Sample:
    sample = Sample(seed, data.name, limits)
    bars.show(data.name, "reading", 0, 100)
    for record in data.records():
        sample.add(record)
        if record.number % 1000 == 0:
            bars.show(data.name, "reading", int(100 * data.share), 100)
    bars.drop(data.name)
    if data.notice:
        bars.say(f"{data.notice}.")
    sample.notice = data.notice
    return sample


def _size(record: Record) -> int:
    return len(record.context) + len(record.question) + sum(map(len, record.answers))
