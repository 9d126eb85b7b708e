"""A study before it is multiplied out: its base settings, variants and sweep, from a file and from overrides."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..storage.yaml_text import COMMAND_LINE, plain
from .plugins import find_plugins
from .schema import PATH_KEYS
from .settings import Setting, Settings, entries, flatten, overlap, overlay

_VARIANT_KEY = re.compile(r"(.+?)\.((?:task|model|train|eval|seed|dataset|sweep)\b.*)")


@dataclass
class Layers:
    base: Settings = field(default_factory=dict)
    variants: dict[str, Settings] = field(default_factory=dict)
    sweep: Settings = field(default_factory=dict)  # each value is a list
    plugins: list[Path] = field(default_factory=list)
    select: Setting | None = None  # the swept keys whose best value each variant gets


def read_layers(document: Mapping[str, Any], place: str, folder: Path) -> Layers:
    layers = Layers()
    for key, value, where in entries(document, place):
        head, _, rest = key.partition(".")
        if head in ("variants", "sweep"):
            section = {rest: value} if rest else value or {}
            if head == "variants" and (inner := _VARIANT_KEY.fullmatch(rest)):
                section = {inner[1]: {inner[2]: value}}
            if not isinstance(section, Mapping):
                example = "{rope: {}, alibi: {model.encoding: alibi}}" if head == "variants" else "{seed: [0, 1, 2]}"
                raise UsageError(f"{where}: {head} must be a mapping, as in {head}: {example}.")
            if head == "sweep":
                layers.sweep |= _read_sweep(section, where)
            else:
                _merge_variants(layers, _read_variants(section, where))
        elif key == "select":
            layers.select = Setting(plain(value, where), where)
        elif key == "plugins":
            layers.plugins = find_plugins(Setting(plain(value, where), where), folder)
    base = flatten(_without(document, ("variants", "sweep", "plugins", "sizes", "select")), place)
    layers.base = {key: setting for key, setting in base.items() if "." in key or setting.value != {}}
    for settings in (layers.base, layers.sweep, *layers.variants.values()):
        for key in [key for key in settings if key.removeprefix("sweep.") in PATH_KEYS]:
            settings[key] = Setting(_beside(settings[key].value, folder, key), settings[key].place)
    return layers


def read_size(document: Mapping[str, Any], size: Any, place: str) -> Mapping[str, Any]:
    """The overrides that the study keeps under `sizes` for `size=NAME`."""
    sizes = document.get("sizes") or {}
    if not isinstance(sizes, Mapping) or not all(isinstance(each, Mapping) for each in sizes.values()):
        raise UsageError(f"{place}: sizes must be a mapping of overrides, as in sizes: {{cpu: {{train.steps: 500}}}}.")
    if str(size) not in sizes:
        choices = f"Choose from: {', '.join(sizes)}" if sizes else "It has only one, so leave that out"
        raise UsageError(f"{COMMAND_LINE}: size: {place} has no size {size!r}. {choices}.")
    return sizes[str(size)]


def _beside(name: Any, folder: Path, key: str) -> Any:
    """A file or a folder is relative to the file that names it. Anything else is a Hub id, or a built-in's name."""
    if isinstance(name, list):
        return [_beside(each, folder, key) for each in name]
    if not isinstance(name, str) or (key.endswith(("probe", "filler", "wordings")) and not Path(name).suffix):
        return name
    path = folder / Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name


def _without(document: Mapping[str, Any], heads: tuple[str, ...]) -> Mapping[str, Any]:
    kept = document.copy() if isinstance(document, dict) else dict(document)  # a copy keeps the line numbers
    for key in [key for key in kept if str(key).partition(".")[0] in heads]:
        del kept[key]
    return kept


def _read_sweep(section: Mapping[str, Any], place: str) -> Settings:
    return _listed(flatten(section, place))


def _listed(sweep: Settings) -> Settings:
    for key, setting in sweep.items():
        if not isinstance(setting.value, list) or not setting.value:
            problem = f"must be a list of values, as in [0, 1, 2], not {setting.value!r}"
            raise UsageError(f"{setting.place}: sweep.{key}: {problem}.")
    return sweep


def _read_variants(section: Mapping[str, Any], place: str) -> dict[str, Settings]:
    variants = {}
    for name, changes, where in entries(section, place):
        if not isinstance(changes, Mapping | None):
            raise UsageError(f"{where}: variant '{name}' must be a mapping, as in {{model.encoding: alibi}} or {{}}.")
        if not name.strip() or not name.isprintable():
            raise UsageError(f"{where}: {name!r} cannot name a variant. Use one line of visible text.")
        if name.strip() in variants:
            raise UsageError(f"{where}: two variants are called '{name.strip()}', apart from spaces. Rename one.")
        variants[name.strip()] = flatten(changes or {}, where)
    return variants


def split_variant(changes: Settings, sweep: Settings) -> tuple[Settings, Settings]:
    """A variant's settings, and its sweep: the study's, except for the keys that it sweeps itself."""
    own = {key.removeprefix("sweep."): values for key, values in changes.items() if key.startswith("sweep.")}
    return {key: setting for key, setting in changes.items() if not key.startswith("sweep.")}, sweep | _listed(own)


def _merge_variants(layers: Layers, variants: dict[str, Settings]) -> None:
    layers.variants |= {name: overlay(layers.variants.get(name, {}), changes) for name, changes in variants.items()}


def override(layers: Layers, overrides: Layers, labelled: tuple[str, ...]) -> None:
    """Let the overrides win over every part of the file.

    An override can make a variant's name untrue, as `model.encoding=alibi` does for one called `rope`. It then becomes
    a sweep of one value, which gives it a column in the tables and a place in every label.
    """
    winners = [*overrides.base, *overrides.sweep]
    labelled += ("model.encoding.", "model.positions.") if layers.variants else ()
    for changes in layers.variants.values():
        for key in [key for key in changes if any(overlap(key.removeprefix("sweep."), won) for won in winners)]:
            labelled += (f"{key}.",)
            del changes[key]
    for key in [key for key in overrides.base if f"{key}.".startswith(labelled)]:
        overrides.sweep[key] = Setting([overrides.base[key].value], COMMAND_LINE)
    kept = {key: values for key, values in layers.sweep.items() if key not in winners}
    for key, values in kept.items():  # a swept mapping, of which the overrides fix a part
        if inside := {won: overrides.base[won] for won in overrides.base if won.startswith(f"{key}.")}:
            merged = (overlay(flatten({key: value}, values.place), inside) for value in values.value)
            inner = [{name.removeprefix(f"{key}."): each.value for name, each in flat.items()} for flat in merged]
            kept[key] = Setting(inner, values.place)
    kept = {key: values for key, values in kept.items() if not any(key.startswith(f"{won}.") for won in winners)}
    layers.base, layers.sweep = overlay(layers.base, overrides.base), kept | overrides.sweep
    _merge_variants(layers, overrides.variants)
    layers.select = overrides.select or layers.select
    layers.plugins += [path for path in overrides.plugins if path not in layers.plugins]
