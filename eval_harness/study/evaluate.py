"""Testing a saved model on other distances, lengths, fillers, layouts or context lengths."""

import copy
import functools
import hashlib
import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from distgen_hf import DistGenConfig
from distgen_hf.hub.cards import history
from distgen_hf.model.modeling_distgen import DistGenLanguageModel
from distgen_hf.model.options import OptionError
from distgen_hf.tasks.task import Task
from distgen_hf.training.recipe import Recipe

from ..errors import UsageError, blaming_input
from ..files import StrPath, differences, make_folder, open_manifest
from ..launch import Team, describe_device
from ..progress import progress_bars
from ..results import Results, package_versions, save_results
from .expand import Run, load_study, located, name_run
from .plugins import find_plugins, load_plugin
from .saved import fingerprint, load_model, model_name
from .schema import MODEL_KEYS, Train, fitted, section
from .scoring import score_model, task_facts
from .settings import COMMAND_LINE, Overrides, Setting, flatten, parse_overrides
from .tabulate import describe, tabulate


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
        out: Where to write the tables and the report. By default nothing is written.
        progress: Whether to show progress on standard error.
    """
    team = Team()
    name, loaded, runs = open_test(model, parse_overrides(overrides))
    manifest: dict[str, Any] = {"kind": "test", "name": name, "weights": fingerprint(loaded)}
    manifest["history"] = history(loaded.config)
    manifest["runs"] = described = {run.name: describe_test(run, loaded.config) for run in runs}
    folder = None if out is None else Path(out).expanduser()
    if folder:
        team.by_leader(lambda: refuse_other_results(folder, manifest))

    outcomes: dict[str, dict[str, Any]] = {}
    trained_context = loaded.config.max_position_embeddings
    with progress_bars(progress and team.leads) as bars:
        for run in runs:
            started, task = time.perf_counter(), run.settings.build_task()
            loaded.config.max_position_embeddings = max(trained_context, task.row_length(run.settings.tested[-1]))
            with blaming_input(FloatingPointError):
                scores = score_model(loaded, run.settings, team, functools.partial(bars.show, run.name, "testing"))
            seconds = time.perf_counter() - started
            outcomes[run.name] = {"scores": scores, "seconds": seconds, **task_facts(task)}
            bars.drop(run.name)

    facts: dict[str, Any] = {"device": describe_device(loaded.device), "dtype": "fp32", "versions": package_versions()}
    facts["seconds"] = round(sum(outcome["seconds"] for outcome in outcomes.values()), 1)
    results = Results(folder, manifest | facts, *tabulate(described, outcomes))
    if folder and team.leads:
        make_folder(folder)
        with FileLock(folder / ".lock"):
            refuse_other_results(folder, manifest)
            save_results(results)
    return results


def default_folder(command: str, model: str, overrides: Overrides | None) -> Path:
    """A folder of its own for each test of each model."""
    digest = hashlib.sha256(repr((model, overrides)).encode()).hexdigest()[:6]
    return Path("results", f"{command}-{model_name(model)}-{digest}")


def open_test(
    model: StrPath | DistGenLanguageModel, changes: dict[str, Any]
) -> tuple[str, DistGenLanguageModel, list[Run]]:
    """The model's name, a copy of it in fp32, and the checked settings to test it on."""
    for plugin in find_plugins(Setting(changes.get("plugins"), COMMAND_LINE), Path()):
        load_plugin(plugin)
    if isinstance(model, DistGenLanguageModel):
        name, loaded = model.config.encoding, copy.deepcopy(model).float().eval()
    else:
        name, loaded = model_name(str(model)), load_model(str(model)).to(Team().device)
    return name, loaded, _plan(loaded.config, changes)


def describe_test(run: Run, config: DistGenConfig) -> dict[str, Any]:
    """A test as the manifest records it, with the recipe that the model was trained by, where that is known."""
    described, trained = describe(run), (config.trained_on or {}).get("train", {})
    recipe = {key: value for key, value in trained.items() if key in Recipe.model_fields}
    return _with_recipe(described, recipe)


def _with_recipe(described: dict[str, Any], recipe: dict[str, Any]) -> dict[str, Any]:
    settings = described["settings"]
    band = {key: value for key, value in settings["train"].items() if key not in Recipe.model_fields}
    return described | {"settings": settings | {"train": recipe | band}}


def _plan(config: DistGenConfig, changes: dict[str, Any]) -> list[Run]:
    trained = config.trained_on or {}
    keys = [key.removeprefix("sweep.") for key in flatten(changes, COMMAND_LINE)]
    bands = ["train.distances", "train.lengths"]
    for key in keys:
        if not key.startswith(("task.", "eval.", "dataset", "plugins", *([] if trained else bands))):
            raise UsageError(f"{COMMAND_LINE}: {key}: a test can change only task.*, eval.*, dataset and plugins.")
    if not trained and not set(bands) & set(keys):
        example = "train.distances=15-25" if config.causal else "task.name=bucket_sort train.lengths=1-40"
        raise UsageError(f"no study made this model, so its band is unknown. Give it, as in {example}.")
    context = {} if "train.lengths" in keys else {"context_length": config.max_position_embeddings}
    band = {key: value for key, value in trained.get("train", {}).items() if f"train.{key}" in bands}
    study = {
        "task": trained.get("task", context),
        "model": {"attention": config.attention},
        "train": {"distances": 0} if "mix" in trained.get("train", {}) else band,  # `_band` gives each task its own
        "eval": {key: value for key, value in trained.get("eval", {}).items() if key != "distances"},
        "seed": trained.get("seed", 0),
    }
    # The study is checked with the default model. Labels and limits come from the real one.
    labels = {key: getattr(config, key) for key in MODEL_KEYS}
    checked = load_study(study, changes, called="the model's settings", labelled=("task.",)).runs
    settings = [run.settings.model_copy(update={"model": labels, "train": _band(run, trained)}) for run in checked]
    runs = [name_run("", each, list(run.swept)) for each, run in zip(settings, checked, strict=True)]
    for run in runs:
        task = run.settings.build_task()
        with located(flatten(changes, COMMAND_LINE), "the model's settings"):
            with section("train"):
                fitted(run.settings.train, task, task.default_band, task.points)
            _check_fit(config, task, task.row_length(run.settings.tested[-1]))
    return runs


def _band(run: Run, trained: dict[str, Any]) -> Train:
    """A task that was mixed in has a band of its own."""
    if "mix" not in (train := trained.get("train", {})):
        return run.settings.train
    own = train["mix"].get(run.settings.task["name"], train["distances"])
    return run.settings.train.model_copy(update={"distances": own})


def _check_fit(config: DistGenConfig, task: Task, row_length: int) -> None:
    words_key, row_key = (
        ("task.name", "eval.lengths") if task.axis == "length" else ("task.symbols", "task.context_length")
    )
    if (words := len(task.vocabulary)) != config.vocab_size:
        raise OptionError(words_key, f"gives {words} tokens, but the model knows {config.vocab_size}.")
    if row_length > (longest := config.longest_row or row_length):
        problem = f"this model ({config.encoding}, {config.positions}) has positions for {longest} tokens"
        raise OptionError(row_key, f"{problem}, not {row_length}. Use rows of at most that.")


def _identity(manifest: dict[str, Any]) -> dict[str, Any]:
    """The weights stand for the recipe, in whose place a stored manifest may hold the defaults."""
    return {"weights": manifest["weights"]} | {name: _with_recipe(run, {}) for name, run in manifest["runs"].items()}


def refuse_other_results(folder: Path, manifest: dict[str, Any]) -> None:
    make_folder(folder)
    held = open_manifest(folder, manifest["kind"])
    if gaps := differences(_identity(held), _identity(manifest)) if held else []:
        raise UsageError(f"{folder} holds another test ({gaps[0][:200]}). Choose another --out, or delete it.")
