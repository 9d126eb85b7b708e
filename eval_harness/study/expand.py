"""From a study's file and overrides to its checked runs."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distgen_hf.model.options import OptionError, UnknownName

from ..errors import UsageError
from ..storage.atomic import StrPath
from ..storage.text import read_text
from ..storage.yaml_text import COMMAND_LINE, parse_yaml
from .layers import Layers, override, read_layers, read_size, split_variant
from .plugins import load_plugin, plugin_hint
from .resolve import resolve
from .runs import Run, name_run
from .schema import RunSettings
from .settings import Overrides, Setting, Settings, flatten, nest, overlap, overlay, parse_overrides

MAX_RUNS = 10_000
MAX_STUDY_BYTES = 2**20
# These defaults follow from other settings. Spelt out, they would stop following when those are overridden.
_DERIVED = (
    "eval.sources",
    "model.attention",
    "model.intermediate_size",
    "model.max_position_embeddings",
    "model.encoding_options",
    "model.position_options",
)
_DERIVED_ON_TEXT = ("task.name", "task.chat", "train.rows", "train.context_length", "eval.distances")


@dataclass(frozen=True)
class Study:
    name: str
    runs: list[Run]
    plugins: list[Path]
    document: dict[str, Any]  # expands to the same runs, with the defaults spelt out


def shipped_studies() -> dict[str, Path]:
    """The wheel holds `configs/` inside the package; in a checkout it lies beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_study(
    study: StrPath | Mapping[str, Any],
    overrides: Overrides | None = None,
    *,
    called: str = "study",
    labelled: tuple[str, ...] = (),
    inherited: Callable[[str], Mapping[str, Any]] = lambda name: {},
) -> Study:
    """Read a file, a shipped study or a mapping, and check every run.

    Messages know a mapping as `called`. An override of a key that starts with one of `labelled` shows in the labels.
    `inherited` gives, for the study's name, the settings that its output folder has in place of the defaults.
    """
    name, place, folder, document = ("study", called, Path(), study) if isinstance(study, Mapping) else _open(study)
    overridden = parse_overrides(overrides)
    size = overridden.pop("size", None)
    layers = read_layers(document, place, folder)
    if size is not None:
        override(layers, read_layers(read_size(document, size, place), place, folder), ())
        name = f"{name}-{size}"
    override(layers, read_layers(overridden, COMMAND_LINE, Path()), labelled)
    kept = flatten(inherited(name), "the output folder")
    layers.base = {key: setting for key, setting in kept.items() if key not in layers.sweep} | layers.base
    for plugin in layers.plugins:
        load_plugin(plugin)

    variants = {name: split_variant(own, layers.sweep) for name, own in (layers.variants or {"": {}}).items()}
    count = sum(math.prod(len(setting.value) for setting in sweep.values()) for _, sweep in variants.values())
    if count > MAX_RUNS:
        raise UsageError(f"{place}: expands to {count:,} runs, past the limit of {MAX_RUNS:,}. Split the sweep.")
    runs, resolved = [], []
    plan = [(name, changes, point) for name, (changes, sweep) in variants.items() for point in _points(sweep)]
    swept = [key for key in dict.fromkeys(key for _, _, point in plan for key in point) if key != "seed"]
    for variant, changes, point in plan:
        for key in changes.keys() & point.keys():
            raise UsageError(f"{changes[key].place}: {key} is set by variant '{variant}' and swept too. Keep one.")
        given = overlay(layers.base, changes, point)
        with located(given, place, variant if len(variants) > 1 else ""):
            settings = resolve(nest(given))
        runs.append(name_run(variant, settings, {key: point[key].value if key in point else None for key in swept}))
        resolved.append(_defaults(settings, given))
    _refuse_repeats(runs, place)
    if len(kinds := {run.settings.axis.kind: run.settings.task["name"] for run in runs}) > 1:
        tasks = " and ".join(kinds.values())
        raise UsageError(f"{place}: has tasks of different kinds ({tasks}), whose tables differ. Make two studies.")
    return Study(name, runs, layers.plugins, _document(layers, resolved))


@contextlib.contextmanager
def located(given: Settings, fallback: str, variant: str = "") -> Iterator[None]:
    """Turn a bad setting into a `UsageError` that says where it was written."""
    try:
        yield
    except OptionError as error:
        places = [setting.place for key, setting in given.items() if overlap(key, error.key)]
        key = error.key if places or not given else f"{error.key} (left at its default)"
        problem = error.problem if error.problem.endswith((".", "?")) else f"{error.problem}."
        problem += plugin_hint(error)
        # Where a setting may be sound in itself, say which variant it does not suit.
        suited = variant and not isinstance(error, UnknownName) and error.key.startswith("model.")
        context = f" (in variant '{variant}')" if suited else ""
        raise UsageError(f"{places[-1] if places else fallback}: {key}{context}: {problem}") from None


def _open(study: StrPath) -> tuple[str, str, Path, Mapping[str, Any]]:
    """The study's name, what messages call it, the folder that its paths start from, and its content."""
    path, shipped = Path(study), shipped_studies()
    if (path / "study.yaml").is_file() and str(study) not in shipped:
        path /= "study.yaml"
    if not path.is_file():
        if str(study) not in shipped:
            raise UsageError(f"there is no study file {study}. The shipped studies are: {', '.join(shipped)}.")
        path = shipped[str(study)]
    place = path.name if path in shipped.values() else str(path)
    document = parse_yaml(read_text(path, max_bytes=MAX_STUDY_BYTES), place)
    if not isinstance(document, Mapping):
        raise UsageError(f"{place}: a study is a mapping with sections such as task, model, train and eval.")
    name = path.resolve().parent.name if path.name == "study.yaml" else path.stem
    return name, place, path.parent, document


def _points(sweep: Settings) -> Iterator[Settings]:
    for values in itertools.product(*(setting.value for setting in sweep.values())):
        yield overlay(*(flatten({key: value}, sweep[key].place) for key, value in zip(sweep, values, strict=True)))


def _refuse_repeats(runs: list[Run], place: str) -> None:
    names = set()
    for run in runs:
        if run.name in names:
            raise UsageError(f"{place}: the sweep gives the run {run.name} twice. Remove the repeated value.")
        names.add(run.name)


def _defaults(settings: RunSettings, given: Settings) -> Settings:
    """Every resolved setting of a run, whose place is "default" or "given"."""
    resolved = flatten(settings.model_dump(), "default")
    derived: tuple[str, ...] = ("model.",) if "init_from" in settings.model else _DERIVED
    derived += _DERIVED_ON_TEXT if settings.on_text else ()
    derived += ("train.learning_rate",) if "pretrained" in settings.model else ()
    resolved = {key: setting for key, setting in resolved.items() if key in given or not key.startswith(derived)}
    return {key: Setting(setting.value, "given") if key in given else setting for key, setting in resolved.items()}


def _document(layers: Layers, runs: list[Settings]) -> dict[str, Any]:
    """The study as written, plus each default that all its runs have, and agree on unless they set it."""
    defaults: Settings = {}
    for key in runs[0]:
        if all(key in run for run in runs):
            unset = [run[key] for run in runs if run[key].place == "default"]
            if key in layers.base or (unset and all(setting == unset[0] for setting in unset)):
                defaults[key] = layers.base.get(key) or unset[0]
    extra = {key: setting for key, setting in layers.base.items() if setting.value is not None}
    document = nest(defaults | extra)
    optional = {
        "plugins": [f"plugins/{path.name}" for path in layers.plugins],
        "variants": {name: {key: s.value for key, s in changes.items()} for name, changes in layers.variants.items()},
        "sweep": {key: setting.value for key, setting in layers.sweep.items()},
    }
    return document | {key: value for key, value in optional.items() if value}
