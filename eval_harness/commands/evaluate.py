"""Testing a saved model on other distances, lengths, fillers, layouts or context lengths."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import nn

from distgen_hf.hub.cards import history
from distgen_hf.training.stock import TrainableModel

from ..analysis.runs import chosen_runs
from ..errors import UsageError, as_usage_error
from ..folders.kind import load_results
from ..folders.scores import StudyResults
from ..progress import Bars, progress_bars
from ..runtime.ranks import Ranks, describe_device
from ..storage.atomic import StrPath, make_folder
from ..storage.folder import MANIFEST, OutputFolder, output_folder
from ..storage.json_files import short_hash
from ..storage.manifests import EvalManifest, RunRecord
from ..storage.runs import RunFolder
from ..studies.execute import describe_failure
from ..studies.folder import adopt_runs, publish_runs
from ..studies.plugins import plugins_used, refuse_edited_plugins
from ..studies.retest import describe_test, open_test, without_recipe
from ..studies.run import identify_test
from ..studies.saved import fingerprint
from ..studies.schema import Run
from ..studies.settings import Overrides, parse_overrides
from ..studies.soundness import require_sound_plugins
from ..studies.tasks.choice import task_of
from ..studies.tasks.scoring import gives_saved_scores

Test = tuple[TrainableModel, Run]


def evaluate_model(
    model: StrPath | nn.Module,
    overrides: Overrides | None = None,
    *,
    out: StrPath | None = None,
    progress: bool = True,
) -> StudyResults:
    """Test a model on the task that it was trained on, changed by `overrides`.

    What they do not name stays as in the study. Only if its distances or its number of sources no longer fit the rows
    do those get their defaults.

    Args:
        model: A model's folder or Hub id, or a study's folder for all of its models. Remote code is never run. In
            memory, any causal module that takes `input_ids` and gives logits.
        overrides: `task.*`, `eval.*`, `dataset`, `plugins`, and a `sweep` of those. A model that no study made
            also needs its band, as `train.distances` or `train.lengths`.
        out: Where to save items as they finish, and then the tables and the report. The same call continues there.
            By default nothing is written.
        progress: Whether to show progress on standard error.

    A test that fails does not stop the others. Its error is raised once they are saved.
    """
    ranks = Ranks()
    errors: dict[str, Exception] = {}
    with (
        _open(model, parse_overrides(overrides), ranks, out) as (name, tests),
        progress_bars(progress and ranks.is_rank_0) as bars,
        output_folder(out, EvalManifest) as folder,
        ranks.held_by_rank_0(folder.locked(bars.say)),
    ):
        runs = ranks.on_rank_0(lambda: _begin(folder, name, tests, is_in_memory=isinstance(model, nn.Module)))
        for run, (loaded, _) in zip(runs, tests, strict=True):
            run_folder = RunFolder.of(folder.path, run.name)
            if ranks.on_rank_0(run_folder.is_finished):
                continue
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


@contextlib.contextmanager
def _open(
    model: StrPath | nn.Module, changes: dict[str, Any], ranks: Ranks, out: StrPath | None
) -> Iterator[tuple[str, list[Test]]]:
    """Give the name of what is tested, and its tests."""
    if isinstance(model, nn.Module) or not (Path(model).expanduser() / MANIFEST).is_file():
        with open_test(model, changes, ranks.device, out) as tested:
            yield tested.name, [(tested.model, run) for run in tested.runs]
        return
    study, tests = load_results(model), []
    if study.folder is None or study.meta.kind != "study" or (study.summary["status"] != "done").any():
        raise UsageError(f"{model} holds no study whose runs are all done. Finish it, or give one OUT/runs/RUN/model.")
    for name in chosen_runs(study.summary)["run"]:
        record = study.meta.runs[name]
        with open_test(RunFolder.of(study.folder, name).model, changes, ranks.device, out) as tested:
            for run in tested.runs:
                swept = {key: value for key, value in record.swept.items() if key not in study.meta.select} | run.swept
                named = f"{name}_{short_hash(run.swept)}" if run.swept else name
                tests.append((tested.model, dataclasses.replace(run, name=named, variant=record.variant, swept=swept)))
    yield study.meta.name, tests


def _begin(folder: OutputFolder[EvalManifest], name: str, tests: list[Test], *, is_in_memory: bool) -> list[Run]:
    """Record the tests, and return them under the names that they have in the folder."""
    require_sound_plugins([run for _, run in tests])  # The rows may be longer than any that the study had.
    models = list(dict.fromkeys(model for model, _ in tests))
    weights = fingerprint(models[0]) if len(models) == 1 else short_hash(list(map(fingerprint, models)), 16)
    configs = {id(run.settings): model.config for model, run in tests}

    def describe(run: Run) -> RunRecord:
        return describe_test(run, configs[id(run.settings)])

    folder.refuse_changes({"weights": folder.manifest.weights}, {"weights": weights})
    runs = adopt_runs(folder, [run for _, run in tests], describe, without_recipe)
    for run in runs if is_in_memory else ():  # A hook or a patch changes no weight.
        with _with_room_for(models[0], run):
            if not gives_saved_scores(models[0], run, RunFolder.of(folder.path, run.name)):
                raise folder.holds_another("the model no longer gives its saved scores")
    records = {run.name: describe(run) for run in runs}
    settings = [record.settings for record in records.values()]
    refuse_edited_plugins(folder.path, folder.manifest.plugins, settings)
    notes = list(dict.fromkeys(note for model in models for note in history(model.config)))
    facts = {"axis": runs[0].settings.axis.kind, "history": notes, "plugins": plugins_used(settings)}
    folder.begin(name=name, weights=weights, runs=records, **facts)
    return runs


@contextlib.contextmanager
def _with_room_for(model: TrainableModel, run: Run) -> Iterator[None]:
    """Let the model draw positions for the test's longest row."""
    trained_context = model.config.max_position_embeddings
    longest = run.settings.build_task().row_length(run.settings.tested[-1])
    model.config.max_position_embeddings = max(trained_context, longest)
    try:
        yield
    finally:
        model.config.max_position_embeddings = trained_context


def _test(model: TrainableModel, run: Run, folder: RunFolder, ranks: Ranks, bars: Bars) -> None:
    started = time.perf_counter()
    ranks.on_rank_0(lambda: make_folder(folder.path))
    ranks.on_rank_0(folder.clear_failure)
    try:
        with _with_room_for(model, run):
            result = task_of(run.settings).test(model, run, identify_test(model, run), folder, ranks, bars)
    finally:
        bars.drop(run.name)
    result |= {"seconds": time.perf_counter() - started, "device": describe_device(model.device), "dtype": "fp32"}
    ranks.on_rank_0(lambda: folder.finish(result))
