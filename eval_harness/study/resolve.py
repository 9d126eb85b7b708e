"""From the settings of one run as they were given, to their checked form with every default filled in."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from pydantic import ValidationError

from distgen_hf import DelayTask
from distgen_hf.model.options import OptionError, UnknownName, require, suggest
from distgen_hf.tasks.distances import format_distances, parse_distances
from distgen_hf.tasks.task import TASKS, Task

from .kinds.kind import KINDS, kind_of
from .kinds.own import MODEL_KEYS
from .schema import Eval, RunSettings, Train, section
from .sources import resolve_sources, testable_points
from .text import resolve_text

Section = TypeVar("Section", Train, Eval)


def resolve(given: dict[str, Any]) -> RunSettings:
    """Check everything that can be checked without training. Raises `OptionError` with the full dotted key."""
    try:
        known = RunSettings.model_fields  # a section that was left empty counts as absent
        settings = RunSettings.model_validate({k: v for k, v in given.items() if v is not None or k not in known})
    except ValidationError as error:
        raise _in_plain_words(error) from None
    model = {key: value for key, value in settings.model.items() if value is not None or key not in KINDS}
    settings, kind = settings.model_copy(update={"model": model}), kind_of(model)
    if settings.on_text and not kind.reads_text:
        raise OptionError("task", "a probe and records are text, which only model.pretrained reads. Name one.")
    settings = kind.with_defaults(settings)
    with section("train"):
        _check_training(settings.train, can_be_untrained=settings.on_text)
    settings = resolve_text(settings) if settings.on_text else _resolve_task(settings)
    return settings.model_copy(update={"model": kind.resolve(settings)})


def _resolve_task(settings: RunSettings) -> RunSettings:
    """With every section but `model` checked, for a task of symbols."""
    of_text = {f"train.{key}": getattr(settings.train, key) for key in ("rows", "wordings", "data")}
    for key in (key for key, value in (of_text | {"eval.text": settings.eval.text}).items() if value is not None):
        raise OptionError(key, "applies only with task.probe or task.data. Remove it.")
    task = settings.build_task()
    settings = settings.model_copy(update={"task": task.describe()})
    stored = settings.open_dataset()
    with section("train"):
        for key in ("filler", "context_length"):
            if getattr(settings.train, key) and (stored or key not in settings.task):
                raise OptionError(key, f"applies only to generated rows of a task that has a {key}. Remove it.")
        try:
            trained = settings.training_task()
        except OptionError as error:
            raise OptionError("context_length", error.problem) from None
        train = fitted(settings.train, trained, task.default_band, trained.points)
        train = train.model_copy(update={"mix": _resolve_mix(settings, trained)})
    if train.context_length:  # a test row has earlier episodes at the band's distances
        with section("train"):
            fitted(train, task, task.default_band, task.points)
    settings = settings.model_copy(update={"train": train})
    with section("eval"):
        tests = resolve_tests(settings, task, stored.record if stored else None)
        settings = settings.model_copy(update={"eval": tests})
    if stored:
        _check_dataset(settings, stored.record)
    return settings


def resolve_tests(settings: RunSettings, task: Task, dataset: dict[str, Any] | None) -> Eval:
    band, sources = settings.band, settings.eval.sources
    if dataset:
        tests = fitted(settings.eval, task, "all", parse_distances(dataset["tested"]))
        sources = sources or dataset.get("sources")
    else:
        tests = fitted(settings.eval, task, task.default_tests, testable_points(task, band, sources))
    sources = resolve_sources(task, band, parse_distances(getattr(tests, task.axis.key)), sources)
    return tests.model_copy(update={"sources": sources, "tuned_on": _resolve_tuned_on(tests.tuned_on, task)})


def fitted(part: Section, task: Task, default: str, everything: Sequence[int]) -> Section:
    """The section with its distances or lengths in their plain spelling, as far as they fit the task."""
    key = task.axis.key
    for other in {"distances", "lengths"} - {key}:
        if getattr(part, other) is not None:
            raise OptionError(other, f"{task.name} is a task of {key}. Write {key} here, or change task.name.")
    written = getattr(part, key)
    try:
        points = parse_distances(default if written is None else written, everything)
        return part.model_copy(update={key: format_distances(task.fit(points, training=isinstance(part, Train)))})
    except ValueError as error:
        raise OptionError(key, str(error)) from None


def _resolve_tuned_on(written: object, task: Task) -> str | None:
    """They need not fit the task, since a saved model keeps them when it is tested in a shorter context."""
    if written is None:
        return None
    if not task.axis.has_source:
        raise OptionError("tuned_on", f"marks distances as held out, but {task.name} is a task of lengths. Remove it.")
    try:
        return format_distances(parse_distances(written, task.points))
    except ValueError as error:
        raise OptionError("tuned_on", str(error)) from None


def _resolve_mix(settings: RunSettings, task: Task) -> dict[str, str]:
    bands: dict[str, str] = {}
    for name, written in settings.train.mix.items():
        kind = TASKS.find(name, f"mix.{name}")
        if kind.name in (task.name, *bands):
            raise OptionError(f"mix.{name}", "the run trains on this task already. Name another, or remove it.")
        if kind.axis.ragged or task.axis.ragged or (settings.dataset and task.takes_turns):
            raise OptionError("mix", "only tasks of distances can be mixed, and only on generated rows. Remove it.")
        if kind.axis.kind != task.axis.kind:
            raise OptionError(f"mix.{name}", f"has other rows than {task.name}, so the two cannot be mixed.")
        try:
            other = kind(**{key: value for key, value in task.describe().items() if key != "name"})
            bands[kind.name] = format_distances(other.fit(parse_distances(written, other.points), training=True))
        except ValueError as error:
            raise OptionError(f"mix.{name}", str(error)) from None
        if other.vocabulary != task.vocabulary:
            raise OptionError(f"mix.{name}", f"has other tokens than {task.name}, so the two cannot be mixed.")
    rows, tasks = settings.train.batch_size, 1 + len(bands) if task.takes_turns else 1
    require(rows % tasks == 0, "batch_size", rows, f"a multiple of {tasks}, since the mixed tasks share it equally")
    return bands


def _check_dataset(settings: RunSettings, record: dict[str, Any]) -> None:
    """The study must describe the rows that it will really get, since its results are labelled from it."""
    pairs = {f"task.{key}": (settings.task.get(key), record["task"].get(key)) for key in settings.task | record["task"]}
    pairs[f"train.{settings.axis.key}"] = format_distances(settings.band), record["band"]
    pairs["train.mix"] = settings.train.mix, record.get("mix", {})
    pairs["eval.seed"] = settings.eval.seed, record["eval_seed"]
    pairs["eval.sources"] = settings.eval.sources, record.get("sources")
    for key, (here, there) in pairs.items():
        require(here == there, key, here, f"{there!r}, as in the dataset")
    examples, stored = settings.eval.examples, record["examples"]
    require(examples <= stored, "eval.examples", examples, f"at most the dataset's {stored}")
    held = set(parse_distances(record["tested"])).issuperset(settings.tested)
    tested = format_distances(settings.tested)
    require(held, f"eval.{settings.axis.key}", tested, f"all, or among the dataset's {record['tested']}")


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
        sections[path[0]] if len(path) > 1 else [*RunSettings.model_fields, "variants", "sweep", "sizes", "plugins"]
    )
    homes = [f"{name}.{path[-1]}" for name, keys in sections.items() if path[-1] in keys]
    hint = f"Did you mean {' or '.join(homes)}?" if homes else suggest(path[-1], choices)
    return UnknownName(key, f"unknown key. {hint}")
