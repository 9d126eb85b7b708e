"""Where a run's rows come from."""

import functools
from collections.abc import Callable

from distgen_hf.tasks.mixture import training_rows
from distgen_hf.tasks.task import Rows

from .schema import RunSettings
from .text import text_rows


def train_rows(settings: RunSettings) -> Callable[[range], Rows]:
    """By index: generated, or read from the run's dataset."""
    if settings.on_text:
        return text_rows(settings)
    if stored := settings.open_dataset():
        return functools.partial(stored.train_rows, seed=settings.seed)
    return functools.partial(training_rows, settings.mixture(), seed=settings.seed)


def rows_to_test(settings: RunSettings) -> Callable[[int, range], Rows]:
    """By distance or length, and index."""
    if stored := settings.open_dataset():
        return stored.test_rows
    return functools.partial(settings.build_task().test_rows, band=settings.band, seed=settings.eval.seed)
