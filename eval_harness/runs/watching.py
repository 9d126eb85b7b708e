"""What a run does now and then as it trains: score its whole curve, and keep a copy of its model."""

from typing import Any

from distgen_hf.training.loop import Training

from ..runtime.loading import quiet_libraries
from ..runtime.ranks import Ranks
from ..storage.keeping import staged_folder
from ..storage.runs import RunFolder
from ..study.schema import RunSettings
from .kinds.kind import kind_of
from .model_folder import keep_plugins
from .tasks.choice import task_of


def watch(training: Training, settings: RunSettings, folder: RunFolder, ranks: Ranks) -> None:
    """Call this after each step. The last step needs neither, since the run's own test and model follow."""
    step, train = training.step, settings.train
    if step == train.steps:
        return
    if settings.eval.every and step % settings.eval.every == 0:
        rows = task_of(settings).curve(training.model.eval())
        training.tests += [{"step": step, **row} for row in rows]
        training.model.train()
    if train.keep_checkpoints and step % train.checkpoint_every == 0:
        model = kind_of(settings.model).for_saving(training.model, settings)
        ranks.on_rank_0(lambda: _keep(model, settings, folder, step))


def _keep(model: Any, settings: RunSettings, folder: RunFolder, step: int) -> None:
    with staged_folder(folder.path / "checkpoints" / f"step-{step}") as staged, quiet_libraries():
        kind_of(settings.model).save(model, settings, staged)
        keep_plugins(settings, staged)
