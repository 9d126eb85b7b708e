"""The settings of one run: what they may be, and their resolved form with every default filled in."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from pydantic import BaseModel, Field, ValidationError

from distgen_hf import ENCODINGS, DelayTask, DistGenConfig, get_task
from distgen_hf.model.modeling_distgen import DistGenLanguageModel
from distgen_hf.model.options import OptionError, checked, require, suggest
from distgen_hf.tasks.delay import Filler
from distgen_hf.tasks.distances import format_distances, parse_distances
from distgen_hf.tasks.task import BOS, PAD, TASKS, Task
from distgen_hf.training.recipe import Recipe

from .continuing import check_weights_fit, inherited, open_parent
from .saved import model_name

if TYPE_CHECKING:
    from distgen_hf.tasks.stored import StoredRows

MAX_PARAMETERS = 2 * 10**9
MODEL_KEYS = (
    *("encoding", "encoding_options", "positions", "position_options"),
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "max_position_embeddings"),
    *("attention", "norm", "scale_embeddings", "hidden_act", "dropout", "initializer_range"),
)
# A set of distances or of lengths. The task decides which of the two keys applies, and its default.
Points = Annotated[Any, Field(exclude_if=lambda written: written is None)]


class Train(Recipe):
    distances: Points = None
    lengths: Points = None
    mix: dict[str, Any] = Field(default={}, exclude_if=lambda mix: not mix)  # other tasks, each with its band
    filler: Filler | None = Field(default=None, exclude_if=lambda filler: filler is None)  # in place of task.filler
    log_with: str | None = None  # one of Accelerate's trackers


class Eval(BaseModel):
    model_config = Recipe.model_config

    distances: Points = None
    lengths: Points = None
    tuned_on: Points = None  # the distances that the settings were chosen on; the others count as held out
    examples: int = Field(default=256, ge=1, le=10**8)  # at each distance or length
    seed: int = Field(default=0, ge=0)


Section = TypeVar("Section", Train, Eval)


class RunSettings(BaseModel):
    model_config = Recipe.model_config

    task: dict[str, Any] = {}
    model: dict[str, Any] = {}
    train: Train = Train()
    eval: Eval = Eval()
    seed: int = Field(default=0, ge=0, lt=2**63)
    dataset: str | None = None  # a folder or Hub id to read rows from, in place of generating them

    def build_task(self) -> Task:
        options = dict(self.task)
        with section("task"):
            task = get_task(options.pop("name", "full_copy"), **options)
        attention = checked("model.attention", self.model.get("attention"), DistGenConfig.__annotations__["attention"])
        task.attention = attention or task.attention
        if task.attention not in task.attentions:
            raise OptionError(
                "model.attention", f"a {attention} model would see the answers of {task.name}. Remove it."
            )
        return task

    def build_config(self, task: Task) -> DistGenConfig:
        words = task.vocabulary
        fixed = {"vocab_size": len(words), "bos_token_id": words.index(BOS), "pad_token_id": words.index(PAD)}
        own = {key: value for key, value in self.model.items() if key != "init_from"}
        context = {"max_position_embeddings": self.longest_row(task)}
        return DistGenConfig(**context | own | fixed | {"attention": task.attention})

    def mixture(self) -> list[tuple[Task, list[int]]]:
        """Every task that the run trains on, the tested one first, with its band."""
        options = {key: value for key, value in self.task.items() if key != "name"}
        options |= {"filler": self.train.filler} if self.train.filler else {}
        others = [(get_task(name, **options), parse_distances(band)) for name, band in self.train.mix.items()]
        own = get_task(self.task["name"], **options) if self.train.filler else self.build_task()
        return [(own, self.band), *others]

    def longest_row(self, task: Task) -> int:
        return task.row_length(max(self.band[-1], self.tested[-1]))

    def shareable(self) -> dict[str, Any]:
        """The settings that decide a run's results. A local dataset or model is named without the path to it."""
        settings = self.model_dump(exclude={"dataset": True, "train": {"checkpoint_every", "log_with"}})
        if self.train.optimizer == "adamw":  # stored runs that name no optimizer must still match
            del settings["train"]["optimizer"]
        if self.dataset is not None:
            settings["dataset"] = Path(self.dataset).name if Path(self.dataset).is_absolute() else self.dataset
        if Path(parent := self.model.get("init_from", "")).is_absolute():
            settings["model"]["init_from"] = model_name(parent)
        return settings

    def open_dataset(self) -> "StoredRows | None":
        if self.dataset is None:
            return None
        from distgen_hf.tasks.stored import StoredRows  # `datasets` takes a second to import

        return StoredRows(self.dataset, self.build_task())

    @property
    def axis(self) -> str:
        return "distance" if self.train.lengths is None else "length"

    @property
    def band(self) -> list[int]:
        return parse_distances(getattr(self.train, f"{self.axis}s"))

    @property
    def tested(self) -> list[int]:
        return parse_distances(getattr(self.eval, f"{self.axis}s"))


def resolve(given: dict[str, Any]) -> RunSettings:
    """Check everything that can be checked without training. Raises `OptionError` with the full dotted key."""
    try:
        known = RunSettings.model_fields  # a section that was left empty counts as absent
        settings = RunSettings.model_validate({k: v for k, v in given.items() if v is not None or k not in known})
    except ValidationError as error:
        raise _in_plain_words(error) from None
    with section("model"):
        parent = None if (origin := settings.model.get("init_from")) is None else open_parent(origin)
    if parent:  # the task's rows depend on it
        settings = settings.model_copy(update={"model": {"attention": parent.config.attention} | settings.model})
    task = settings.build_task()
    settings = settings.model_copy(update={"task": task.describe()})
    stored = settings.open_dataset()
    with section("train"):
        _check_training(settings.train)
        if settings.train.filler and (stored or "filler" not in settings.task):
            raise OptionError("filler", "applies only to generated rows of a task that has a filler. Remove it.")
        train = fitted(settings.train, task, task.default_band, task.points)
        train = train.model_copy(update={"mix": _resolve_mix(settings, task)})
    with section("eval"):
        everything = parse_distances(stored.record["tested"]) if stored else task.points
        tests = fitted(settings.eval, task, "all" if stored else task.default_tests, everything)
        tests = tests.model_copy(update={"tuned_on": _resolve_tuned_on(tests.tuned_on, task)})
    settings = settings.model_copy(update={"train": train, "eval": tests})
    with section("model"):
        settings = settings.model_copy(update={"model": _resolve_model(settings, task, parent)})
    with section("train"):
        _check_regularizers(train, settings.model)
    if stored:
        _check_dataset(settings, stored.record)
    return settings


def fitted(part: Section, task: Task, default: str, everything: Sequence[int]) -> Section:
    """The section with its distances or lengths in their plain spelling, as far as they fit the task."""
    key = f"{task.axis}s"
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
    if task.axis != "distance":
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
        if kind.axis != "distance" or task.axis != "distance" or settings.dataset:
            raise OptionError("mix", "only tasks of distances can be mixed, and only on generated rows. Remove it.")
        try:
            other = kind(**{key: value for key, value in settings.task.items() if key != "name"})
            bands[kind.name] = format_distances(other.fit(parse_distances(written, other.points), training=True))
        except ValueError as error:
            raise OptionError(f"mix.{name}", str(error)) from None
        if other.vocabulary != task.vocabulary:
            raise OptionError(f"mix.{name}", f"has other tokens than {task.name}, so the two cannot be mixed.")
    rows, tasks = settings.train.batch_size, 1 + len(bands)
    require(rows % tasks == 0, "batch_size", rows, f"a multiple of {tasks}, since the mixed tasks share it equally")
    return bands


def _check_dataset(settings: RunSettings, record: dict[str, Any]) -> None:
    """The study must describe the rows that it will really get, since its results are labelled from it."""
    pairs = {f"task.{key}": (value, record["task"].get(key)) for key, value in settings.task.items()}
    pairs[f"train.{settings.axis}s"] = format_distances(settings.band), record["band"]
    pairs["eval.seed"] = settings.eval.seed, record["eval_seed"]
    for key, (here, there) in pairs.items():
        require(here == there, key, here, f"{there!r}, as in the dataset")
    examples, stored = settings.eval.examples, record["examples"]
    require(examples <= stored, "eval.examples", examples, f"at most the dataset's {stored}")
    held, tested = set(parse_distances(record["tested"])).issuperset(settings.tested), format_distances(settings.tested)
    require(held, f"eval.{settings.axis}s", tested, f"all, or among the dataset's {record['tested']}")


@contextlib.contextmanager
def section(name: str) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise error.under(name) from None


def _resolve_model(settings: RunSettings, task: Task, parent: DistGenLanguageModel | None) -> dict[str, Any]:
    for key in settings.model:
        if key not in (known := (*MODEL_KEYS, "init_from")):
            raise OptionError(key, f"unknown key. {suggest(key, known)}")
    if parent:
        given = inherited(parent.config, settings.model, MODEL_KEYS, settings.longest_row(task))
        settings = settings.model_copy(update={"model": given})
    config = settings.build_config(task)
    context, longest = settings.longest_row(task), config.max_position_embeddings
    require(longest >= context, "max_position_embeddings", longest, f"at least the longest row ({context})")
    size = (
        config.num_hidden_layers * config.hidden_size * (4 * config.hidden_size + 2 * (config.intermediate_size or 0))
    )
    if size > MAX_PARAMETERS:
        raise OptionError("hidden_size", f"gives {size:,} parameters, past the limit of {MAX_PARAMETERS:,}.")
    if parent:
        check_weights_fit(parent, config)
    return {key: getattr(config, key) for key in MODEL_KEYS} | {
        **({"init_from": settings.model["init_from"]} if parent else {}),
        "encoding_options": dataclasses.asdict(ENCODINGS[config.encoding].parse_options(config.encoding_options)),
        "position_options": dataclasses.asdict(config.numbering().options),
    }


def _check_training(train: Train) -> None:
    passes, rows = train.gradient_accumulation, train.batch_size
    require(passes <= rows, "gradient_accumulation", passes, f"at most batch_size ({rows}), which it divides up")
    if train.log_with is None:
        return
    if train.log_with not in LOGGER_TYPE_TO_CLASS:
        hint = suggest(train.log_with, LOGGER_TYPE_TO_CLASS)
        raise OptionError("log_with", f"unknown tracker {train.log_with!r}. {hint}")
    if train.log_with not in map(str, get_available_trackers()):
        raise OptionError("log_with", f"{train.log_with} is not installed. Run: pip install {train.log_with}")


def _check_regularizers(train: Train, model: dict[str, Any]) -> None:
    encoding = model["encoding"]
    if train.gate_penalty and encoding != "forgetting":
        raise OptionError("gate_penalty", f"applies only to the encoding 'forgetting', not '{encoding}'. Set it to 0.")
    if train.attention_noise and not ENCODINGS[encoding].takes_noise():
        raise OptionError("attention_noise", f"'{encoding}' has its own attention, which takes no noise. Set it to 0.")
    for key in ("gate_penalty", "attention_noise"):
        if getattr(train, key) and model["num_hidden_layers"] == 1:
            raise OptionError(key, "applies from the second layer on, and the model has one. Set it to 0.")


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
    choices = sections[path[0]] if len(path) > 1 else [*RunSettings.model_fields, "variants", "sweep", "plugins"]
    homes = [f"{name}.{path[-1]}" for name, keys in sections.items() if path[-1] in keys]
    hint = f"Did you mean {' or '.join(homes)}?" if homes else suggest(path[-1], choices)
    return OptionError(key, f"unknown key. {hint}")
