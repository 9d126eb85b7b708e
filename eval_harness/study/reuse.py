"""Runs of one folder that differ only in how they are tested, and so need to train only once."""

from pathlib import Path
from typing import Any

from distgen_hf.tasks.task import TASKS, Task

from ..errors import UsageError
from ..storage.folder import load_manifest
from ..storage.runs import RunFolder
from .saved import is_stock, load_model, read_stock_record
from .schema import is_text


def already_trained(out: Path, name: str) -> RunFolder | None:
    """A run whose training is the one that this run would repeat. That is itself, if only its items are damaged."""
    trainings = {other: training_of(run["settings"]) for other, run in load_manifest(out)["runs"].items()}
    alike = [name, *(other for other, training in trainings.items() if training == trainings[name])]
    return next(filter(_has_its_weights, (RunFolder.of(out, other) for other in alike)), None)


def _has_its_weights(run: RunFolder) -> bool:
    """A user may have deleted the model since, or saved another over it."""
    if "weights" not in run.sound_outcome() or not run.model.is_dir():
        return False
    try:
        if is_stock(run.model):
            read_stock_record(run.model)
        else:
            load_model(str(run.model))
    except (UsageError, OSError):
        return False
    return True


def training_of(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide the weights."""
    if is_text(settings["task"]):  # generated rows are the same whichever probe is tested
        task = {key: value for key, value in settings["task"].items() if key != "layout"}
        return settings | {"task": task if "data" in task else task["chat"], "eval": None}
    kind, train = TASKS.get(settings["task"]["name"], Task), dict(settings["train"])
    task = {key: value for key, value in settings["task"].items() if key not in kind.test_options}
    task["filler"] = train.pop("filler", None) or task.get("filler")
    if not kind.takes_turns:  # its rows are the same whichever of the mixed tasks is tested
        train["mix"] = {task.pop("name"): train.pop("distances"), **train.get("mix", {})}
    return settings | {"task": task, "train": train, "eval": None}
