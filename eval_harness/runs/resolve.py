"""From the settings of one run as they were given, to their checked form with every default filled in."""

import dataclasses
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from pydantic import ValidationError

from distgen_hf import DelayTask
from distgen_hf.model.options import OptionError, UnknownName, require, suggest

from ..study.schema import Eval, RunSettings, Train, section
from .kinds.kind import KINDS, kind_of
from .kinds.own import MODEL_KEYS
from .tasks.choice import task_of


def resolve(given: dict[str, Any]) -> RunSettings:
    """Check everything that can be checked without training. Raises `OptionError` with the full dotted key."""
    try:
        known = RunSettings.model_fields  # a section that was left empty counts as absent
        settings = RunSettings.model_validate({k: v for k, v in given.items() if v is not None or k not in known})
    except ValidationError as error:
        raise _in_plain_words(error) from None
    model = {key: value for key, value in settings.model.items() if value is not None or key not in KINDS}
    settings, kind = settings.model_copy(update={"model": model}), kind_of(model)
    if (needs_tokenizer := task_of(settings).needs_tokenizer) and not kind.reads_text:
        raise OptionError("task", "a probe and records are text, which only model.pretrained reads. Name one.")
    settings = kind.with_defaults(settings)
    with section("train"):
        _check_training(settings.train, can_be_untrained=needs_tokenizer)
    settings = task_of(settings).resolve()
    return settings.model_copy(update={"model": kind.resolve(settings)})


def _check_training(train: Train, *, can_be_untrained: bool) -> None:
    require(train.steps > 0 or can_be_untrained, "steps", 0, "greater than or equal to 1, except on text")
    passes, rows = train.gradient_accumulation, train.batch_size
    require(passes <= rows, "gradient_accumulation", passes, f"at most batch_size ({rows}), which it divides up")
    if train.log_with is None:
        return
    if train.log_with not in LOGGER_TYPE_TO_CLASS:
        hint = suggest(train.log_with, LOGGER_TYPE_TO_CLASS)
        raise UnknownName("log_with", f"unknown tracker {train.log_with!r}. {hint}")
    if train.log_with not in map(str, get_available_trackers()):
        raise OptionError("log_with", f"{train.log_with} is not installed. Run: pip install {train.log_with}")


def _in_plain_words(error: ValidationError) -> OptionError:
    first = error.errors()[0]
    path = [str(part) for part in first["loc"][:2]]
    key, value = ".".join(path), first["input"]
    if first["type"] != "extra_forbidden":
        wanted = [e["msg"].removeprefix("Input should be ") for e in error.errors() if e["loc"][:2] == first["loc"][:2]]
        if first["type"] in ("model_type", "dict_type"):
            wanted = ["a mapping of keys to values"]
        hint = f" To try several values, write sweep: {{{key}: [...]}}." if isinstance(value, list) else ""
        return OptionError(key, f"must be {' or '.join(wanted)}, not {value!r}.{hint}")
    sections = {"task": [field.name for field in dataclasses.fields(DelayTask.Options)]}
    sections |= {"train": [*Train.model_fields], "eval": [*Eval.model_fields], "model": [*MODEL_KEYS, "init_from"]}
    choices = (
        sections[path[0]]
        if len(path) > 1
        else [*RunSettings.model_fields, "variants", "sweep", "select", "sizes", "plugins"]
    )
    homes = [f"{name}.{path[-1]}" for name, keys in sections.items() if path[-1] in keys]
    hint = f"Did you mean {' or '.join(homes)}?" if homes else suggest(path[-1], choices)
    return UnknownName(key, f"unknown key. {hint}")
