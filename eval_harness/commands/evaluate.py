"""Testing a saved model on other distances, lengths, fillers, layouts or context lengths."""

import functools
import hashlib
import time
from pathlib import Path

from distgen_hf.hub.cards import history
from distgen_hf.model.modeling_distgen import DistGenLanguageModel
from distgen_hf.training.stock import Trainee

from ..errors import as_usage_error
from ..progress import Bars, progress_bars
from ..results import Results
from ..runtime.ranks import Ranks, describe_device
from ..storage.atomic import StrPath, make_folder
from ..storage.folder import OutputFolder, output_folder
from ..storage.runs import RunFolder
from ..study.execute import describe_failure
from ..study.folder import adopt_runs, publish_runs
from ..study.plugins import plugins_used
from ..study.retest import describe_test, open_test, refuse_another_test, without_recipe
from ..study.runs import Run
from ..study.saved import fingerprint, model_name
from ..study.scoring import score_model
from ..study.settings import Overrides, parse_overrides


def evaluate_model(
    model: StrPath | DistGenLanguageModel,
    overrides: Overrides | None = None,
    *,
    out: StrPath | None = None,
    progress: bool = True,
) -> Results:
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
        progress_bars(progress and ranks.leads) as bars,
        output_folder(out, "test") as folder,
        ranks.on_leader(folder.locked(bars.say)),
    ):
        for run in ranks.by_leader(lambda: _begin(folder, name, loaded, runs)):
            run_folder = RunFolder.of(folder.path, run.name)
            try:
                _test(loaded, run, run_folder, ranks, bars)
            except Exception as error:
                errors[run.name] = error
                run_folder.fail(describe_failure(error))
        failures = {run: describe_failure(error).partition("\n")[0] for run, error in errors.items()}
        results = ranks.by_leader(lambda: publish_runs(folder, failures))
    with as_usage_error(FloatingPointError):
        for failure in errors.values():
            raise failure
    return results


def default_folder(command: str, model: str, overrides: Overrides | None) -> Path:
    """A folder of its own for each test of each model."""
    digest = hashlib.sha256(repr((model, overrides)).encode()).hexdigest()[:6]
    return Path("results", f"{command}-{model_name(model)}-{digest}")


def _begin(folder: OutputFolder, name: str, model: Trainee, runs: list[Run]) -> list[Run]:
    """Record the tests, and return those that are not finished."""
    weights, describe = fingerprint(model), functools.partial(describe_test, config=model.config)
    refuse_another_test(folder, {"weights": folder.manifest.get("weights", weights)}, {"weights": weights})
    runs = adopt_runs(folder, runs, describe, without_recipe)
    described = {run.name: describe(run) for run in runs}
    manifest = {"name": name, "weights": weights, "history": history(model.config), "runs": described}
    folder.begin(manifest | {"plugins": plugins_used(run["settings"] for run in described.values())})
    return [run for run in runs if not RunFolder.of(folder.path, run.name).is_finished()]


def _test(model: Trainee, run: Run, folder: RunFolder, ranks: Ranks, bars: Bars) -> None:
    started, trained_context = time.perf_counter(), model.config.max_position_embeddings
    ranks.by_leader(lambda: make_folder(folder.path))
    ranks.by_leader(folder.clear_failure)
    longest = run.settings.build_task().row_length(run.settings.tested[-1])
    model.config.max_position_embeddings = max(trained_context, longest)
    try:
        result = score_model(model, run, folder, ranks, functools.partial(bars.show, run.name, "testing"))
    finally:
        model.config.max_position_embeddings = trained_context
        bars.drop(run.name)
    result |= {"seconds": time.perf_counter() - started, "device": describe_device(model.device), "dtype": "fp32"}
    ranks.by_leader(lambda: folder.finish(result))
