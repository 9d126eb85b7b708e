"""A training row of text, and batches of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from distgen_hf.tasks.task import IGNORED, Rows

from ..text.tokens import Ids


@dataclass
class Row:
    ids: Ids = field(default_factory=list)
    labels: Ids = field(default_factory=list)

    def read(self, ids: Ids) -> None:
        self.ids += ids
        self.labels += [IGNORED] * len(ids)

    def learn(self, ids: Ids) -> None:
        self.ids += ids
        self.labels += ids


def batch(rows: Sequence[Row]) -> Rows:
    """Shorter rows are padded on the right, which a causal model never sees."""
    width = max(len(row.ids) for row in rows)
    ids = np.array([row.ids + [0] * (width - len(row.ids)) for row in rows])
    labels = np.array([row.labels + [IGNORED] * (width - len(row.ids)) for row in rows])
    return Rows(ids, labels, distances=np.empty((len(rows), 0), dtype=np.int64))
