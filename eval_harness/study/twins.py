"""Runs of one folder that differ only in how they are tested, and so need to train only once."""

from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..files import read_record
from .folder import RESULT, run_folder
from .saved import fingerprint, load_model


def finished_twin(out: Path, name: str) -> Path | None:
    """The folder of a finished run whose training was the one that this run would repeat."""
    trainings = {other: _training(run["settings"]) for other, run in read_record(out / "manifest.json")["runs"].items()}
    twins = (run_folder(out, other) for other, training in trainings.items() if training == trainings[name])
    return next((twin for twin in twins if (twin / RESULT).is_file() and _has_its_weights(twin)), None)


def _has_its_weights(folder: Path) -> bool:
    """A user may have deleted the model since, or saved another over it."""
    if not (folder / "model").is_dir():  # or its path would be taken for a Hub id
        return False
    try:
        return read_record(folder / RESULT).get("weights") == fingerprint(load_model(str(folder / "model")))
    except (UsageError, OSError):
        return False


def _training(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide the weights."""
    task = settings["task"] | {"filler": settings["train"].get("filler") or settings["task"].get("filler")}
    return settings | {"task": task, "train": settings["train"] | {"filler": None}, "eval": None}
