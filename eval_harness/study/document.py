"""A study as it is written: finding its file, the points of its sweep, and writing it out again."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from distgen_hf.model.options import OptionError, UnknownName

from ..errors import UsageError
from ..storage.atomic import StrPath
from ..storage.text import read_text
from ..storage.yaml_text import parse_yaml
from .layers import Layers
from .plugins import plugin_hint
from .schema import PATH_KEYS
from .settings import Settings, flatten, nest, overlap, overlay

MAX_STUDY_BYTES = 2**20


def shipped_studies() -> dict[str, Path]:
    """The wheel holds `configs/` inside the package; in a checkout it lies beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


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


def open_study(study: StrPath) -> tuple[str, str, Path, Mapping[str, Any]]:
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


def sweep_points(sweep: Settings) -> Iterator[Settings]:
    for values in itertools.product(*(setting.value for setting in sweep.values())):
        yield overlay(*(flatten({key: value}, sweep[key].place) for key, value in zip(sweep, values, strict=True)))


def spelt_out(layers: Layers, runs: list[Settings]) -> dict[str, Any]:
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
        "select": layers.select and layers.select.value,
    }
    return document | {key: value for key, value in optional.items() if value}


def with_paths_changed(document: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The study with `change` applied to each setting that may name a file or a folder."""

    def changed(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return with_paths_changed(value, change)
        if isinstance(value, list):
            return [changed(key, each) for each in value]
        is_path = key.rpartition(".")[2] in (path.rpartition(".")[2] for path in PATH_KEYS)
        return change(value) if is_path and isinstance(value, str) else value

    return {key: changed(key, value) for key, value in document.items()}
