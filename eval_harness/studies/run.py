"""A run: its name, and how a manifest records it."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from distgen_hf.training.stock import TrainableModel

from ..storage.json_files import checksum_of_record
from ..storage.manifests import RunRecord
from .kinds.kind import kind_of
from .saved import fingerprint
from .schema import Run, RunSettings
from .tasks.choice import task_of


def default_variant(model: Mapping[str, Any]) -> str:
    return kind_of(model).title(model) + ("" if model["positions"] == "sequential" else f"+{model['positions']}")


def name_run(variant: str, settings: RunSettings, written: Mapping[str, Any]) -> Run:
    """`written` has each swept key, and its value in the sweep, which stands in for a default that records omit."""
    swept, shared = {}, settings.shareable()
    for key, given in written.items():
        value: Any = shared | {"dataset": shared.get("dataset"), "train": settings.train.model_dump() | shared["train"]}
        for part in key.split("."):
            value = value.get(part, "") if isinstance(value, dict) else ""
        value = given if value == "" and given is not None else value
        swept[key] = value if isinstance(value, str) else json.dumps(value)
    variant = variant or default_variant(settings.model)
    words = [f"{key.rpartition('.')[2]}={value}" for key, value in swept.items() if value != variant]
    exact = "_".join([variant, *words])
    # One name must never stand for two runs, even on a file system that ignores letter case.
    safe = re.sub(r"[^a-z0-9_+=.,-]+", "-", exact.lower()).strip("-.=+")[:80]
    suffix = "" if safe == exact else f"-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
    return Run(f"{safe}{suffix}_seed{settings.seed}".lstrip("-"), variant, settings, swept)


def describe(run: Run) -> RunRecord:
    """Give a run as the manifest records it. A dataset or a model is known by its content, wherever it lies."""
    settings = run.settings.shareable()
    if stored := run.settings.open_dataset():
        settings["dataset"] = stored.fingerprint
    settings["model"] |= kind_of(run.settings.model).identity(run.settings.model)
    settings |= {name: settings[name] | hashed for name, hashed in task_of(run.settings).identity().items()}
    return RunRecord(variant=run.variant, swept=run.swept, settings=settings)


def identify_test(model: TrainableModel, run: Run) -> str:
    return checksum_of_record({"weights": fingerprint(model), "settings": describe(run).settings})
