"""Runs of one folder that differ only in how they are tested, and so need to train only once."""

from pathlib import Path
from typing import Any

from ..files import read_record
from .folder import RESULT, run_folder


def finished_twin(out: Path, name: str) -> Path | None:
    """The folder of a finished run whose training was the one that this run would repeat."""
    trainings = {other: _training(run["settings"]) for other, run in read_record(out / "manifest.json")["runs"].items()}
    twins = (run_folder(out, other) for other, training in trainings.items() if training == trainings[name])
    return next((twin for twin in twins if (twin / RESULT).is_file() and any(twin.glob("model/*.safetensors"))), None)


def _training(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide the weights."""
    task = settings["task"] | {"filler": settings["train"].get("filler") or settings["task"].get("filler")}
    return settings | {"task": task, "train": settings["train"] | {"filler": None}, "eval": None}
