"""Runs of one folder that differ only in how they are tested, and so need to train only once."""

from pathlib import Path

from ..errors import UsageError
from ..storage.folder import OutputFolder
from ..storage.manifests import StudyManifest
from ..storage.runs import RunFolder
from .saved import is_stock, load_model, read_stock_record
from .tasks.choice import training_of


def already_trained(out: Path, name: str) -> RunFolder | None:
    """A run whose training is the one that this run would repeat. That is itself, if only its items are damaged."""
    trainings = {
        other: training_of(run.settings) for other, run in OutputFolder(out, StudyManifest).read().runs.items()
    }
    alike = [name, *(other for other, training in trainings.items() if training == trainings[name])]
    return next(filter(_has_its_weights, (RunFolder.of(out, other) for other in alike)), None)


def _has_its_weights(run: RunFolder) -> bool:
    """A user may have deleted the model since, or saved another over it."""
    if "weights" not in run.outcome_or_empty() or not run.model.is_dir():
        return False
    try:
        if is_stock(run.model):
            read_stock_record(run.model)
        else:
            load_model(str(run.model))
    except (UsageError, OSError):
        return False
    return True
