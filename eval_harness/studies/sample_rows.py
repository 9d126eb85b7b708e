"""A digest of a plug-in task's first training rows, to show a change outside its files, as in data that it reads."""

import hashlib
from pathlib import Path

from distgen_hf.tasks.mixture import training_rows

from .checks.contract import is_built_in
from .schema import RunSettings, is_text

RECORD = "sample_rows.sha256"
ROWS = 32


def record_rows(folder: Path, settings: RunSettings) -> None:
    if not is_text(settings.task) and not all(is_built_in(type(task)) for task, _ in settings.mixture()):
        (folder / RECORD).write_text(_digest(settings), "ascii")


def gives_other_rows(folder: Path, settings: RunSettings) -> bool:
    """Tell whether the tasks, as they are now, no longer give the rows that the saved model was trained on."""
    return (folder / RECORD).is_file() and (folder / RECORD).read_bytes() != _digest(settings).encode()


def _digest(settings: RunSettings) -> str:
    mixture = settings.mixture()
    rows = training_rows(mixture, range(ROWS), seed=settings.seed)
    digest = hashlib.sha256(" ".join(mixture[0][0].vocabulary).encode())
    for tokens in (rows.input_ids, rows.labels):
        digest.update(tokens.astype("<i4").tobytes())
    return digest.hexdigest()
