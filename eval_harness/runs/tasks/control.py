"""The control of a study: test rows whose source is overwritten. A model that still answers has found a shortcut."""

from collections.abc import Callable

import numpy as np

from distgen_hf.tasks.randomness import RowRandom
from distgen_hf.tasks.task import Rows, Task

from ...study.schema import RunSettings

MOST_EXAMPLES = 64


def control_points(settings: RunSettings) -> list[int]:
    """Choose the tested distance that is nearest to the band's middle, and the farthest."""
    middle = settings.band[len(settings.band) // 2]
    return sorted({min(settings.tested, key=lambda point: abs(point - middle)), settings.tested[-1]})


def rows_without_source(task: Task, make_rows: Callable[[int, range], Rows], point: int, examples: range) -> Rows:
    """Random symbols take the source's place. The answer stays, and so does all else."""
    rows = make_rows(point, examples)
    places, ids = task.locate(rows)[0], rows.input_ids.copy()
    symbols = RowRandom(0, "control", examples).integers(task.options.symbols, places.shape[1])
    np.put_along_axis(ids, places, symbols, axis=1)
    return Rows(ids, rows.labels, rows.distances)
