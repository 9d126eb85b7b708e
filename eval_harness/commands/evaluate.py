"""Testing a saved model on other distances, lengths, fillers, layouts or context lengths."""

import functools
import time

from distgen_hf.hub.cards import history
from distgen_hf.model.modeling_distgen import DistGenLanguageModel
from distgen_hf.training.stock import TrainableModel

from ..errors import as_usage_error
from ..folders.scores import StudyResults
from ..progress import Bars, progress_bars
from ..runs.execute import describe_failure
from ..runs.folder import adopt_runs, publish_runs
from ..runs.retest import describe_test, open_test, without_recipe
from ..runs.run import identify_test
from ..runs.saved import fingerprint
from ..runs.tasks.choice import task_of
from ..runtime.ranks import Ranks, describe_device
from ..storage.atomic import StrPath, make_folder
from ..storage.folder import OutputFolder, output_folder
from ..storage.manifests import EvalManifest
from ..storage.runs import RunFolder
from ..study.plugins import plugins_used
from ..study.schema import Run
from ..study.settings import Overrides, parse_overrides


def evaluate_model(
    model: StrPath | DistGenLanguageModel,
    overrides: Overrides | None = None,
    *,
    out: StrPath | None = None,
    progress: bool = True,
) -> StudyResults:
    """Test a distgen model on the task that it was trained on, changed by `overrides`.

    Args:
        model: A folder, a Hub id, or a model in memory. Remote code is never run.
        overrides: `task.*`, `eval.*`, `dataset`, `plugins`, and a `sweep` of those. A model that no study made
            also needs its band, as `train.distances` or `train.lengths`.
        out: Where to save items as they finish, and then the tables and the report. The same call continues there.
            By default nothing is written.
        progress: Whether to show progress on standard error.

    A test that fails does not stop the others. Its error is raised once they are saved.
    """
    ranks = Ranks()
    name, loaded, runs = open_test(model, parse_overrides(overrides), ranks.device, out)
    errors: dict[str, Exception] = {}
    with (
        progress_bars(progress and ranks.is_rank_0) as bars,
        output_folder(out, EvalManifest) as folder,
        ranks.held_by_rank_0(folder.locked(bars.say)),
    ):
        for run in ranks.on_rank_0(lambda: _begin(folder, name, loaded, runs)):
            run_folder = RunFolder.of(folder.path, run.name)
            try:
                _test(loaded, run, run_folder, ranks, bars)
            except Exception as error:
                errors[run.name] = error
                run_folder.fail(describe_failure(error))
        failures = {run: describe_failure(error).partition("\n")[0] for run, error in errors.items()}
        results = ranks.on_rank_0(lambda: publish_runs(folder, failures))
    if errors:
        with as_usage_error(FloatingPointError):
            raise next(iter(errors.values()))
    return results


def _begin(folder: OutputFolder[EvalManifest], name: str, model: TrainableModel, runs: list[Run]) -> list[Run]:
    """Record the tests, and return those that are not finished."""
    weights, describe = fingerprint(model), functools.partial(describe_test, config=model.config)
    folder.refuse_changes({"weights": folder.manifest.weights}, {"weights": weights})
    runs = adopt_runs(folder, runs, describe, without_recipe)
    records = {run.name: describe(run) for run in runs}
    plugins, axis = plugins_used(run.settings for run in records.values()), runs[0].settings.axis.kind
    folder.begin(name=name, axis=axis, weights=weights, history=history(model.config), runs=records, plugins=plugins)
    return [run for run in runs if not RunFolder.of(folder.path, run.name).is_finished()]


def _test(model: TrainableModel, run: Run, folder: RunFolder, ranks: Ranks, bars: Bars) -> None:
    started, trained_context = time.perf_counter(), model.config.max_position_embeddings
    ranks.on_rank_0(lambda: make_folder(folder.path))
    ranks.on_rank_0(folder.clear_failure)
    longest = run.settings.build_task().row_length(run.settings.tested[-1])
    model.config.max_position_embeddings = max(trained_context, longest)
    try:
        result = task_of(run.settings).test(model, run, identify_test(model, run), folder, ranks, bars)
    finally:
        model.config.max_position_embeddings = trained_context
        bars.drop(run.name)
    result |= {"seconds": time.perf_counter() - started, "device": describe_device(model.device), "dtype": "fp32"}
    ranks.on_rank_0(lambda: folder.finish(result))
