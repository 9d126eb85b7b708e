"""The settings of one run: what they may be, and the task that they stand for."""

import contextlib
import dataclasses
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field

from distgen_hf import DistGenConfig, get_task
from distgen_hf.model.options import OptionError, checked
from distgen_hf.tasks.axes import LANGUAGE, TEXT, Axis
from distgen_hf.tasks.distances import MAX_CONTEXT_LENGTH, parse_distances
from distgen_hf.tasks.episodic import EpisodeTask
from distgen_hf.tasks.task import TASKS, Task
from distgen_hf.training.recipe import Recipe

from ..errors import UsageError

if TYPE_CHECKING:
    from distgen_hf.hub.stored import StoredRows

T = TypeVar("T")
# The settings that may name a file or a folder. It is relative to the study, and never shared with its path.
PATH_KEYS = (
    *("dataset", "model.init_from", "model.pretrained", "model.tokenizer"),
    *("task.data", "task.repo", "task.probe", "task.filler", "train.data", "train.wordings", "eval.text"),
    *("train.filler", "task.corpus", "task.tokenizer"),
)
# Left out of records while it is unset, so that runs which were stored without it match.
Omissible = Annotated[T | None, Field(exclude_if=lambda written: written is None)]
# A set of distances or of lengths. The task decides which of the two keys applies, and its default.
Points = Annotated[Any, Field(exclude_if=lambda written: written is None)]


class Train(Recipe):
    # The number of optimizer steps. With 0, a pretrained model is tested without training.
    steps: int = Field(default=1500, ge=0, le=10**9)
    # The distances that training rows have, which are called the band. Each is equally likely. The default is 15-25.
    distances: Points = None
    lengths: Points = None  # The input lengths that training rows have, for a length task. The default is 1-40.
    # Other tasks to train on too, each with its distances, as in {selective_copy: 40-50}. By default there are none.
    mix: dict[str, Any] = Field(default={}, exclude_if=lambda mix: not mix)
    # With task.corpus, this is the share of each step's rows that have facts and a query written over their text. Only
    # the answer of such a row is learned. The default is 0, which gives an ordinary language model.
    facts: Omissible[Annotated[float, Field(ge=0, lt=1)]] = None
    # Options of the task that only the training rows have, as in {layout: single}. The tests keep those under `task`.
    task: dict[str, Any] = Field(default={}, exclude_if=lambda options: not options)
    # The filler of the training rows, if it is not task.filler. With a probe it is a text file or a folder of
    # documents, and by default the rows have generated prose.
    filler: Omissible[str] = None
    # The number of tokens in a training row, if it is not task.context_length. By default it is 128 with task.corpus,
    # and 512 if train.rows is `decoys` or `near`.
    context_length: Omissible[Annotated[int, Field(ge=1, le=MAX_CONTEXT_LENGTH)]] = None
    # How the training rows of a pretrained model are made. With a probe and a LoRA the default is `branched`: a context
    # of facts is prefilled, and only its queries have a gradient. Its control is `branched_near`, in which each source
    # is alone and near. The gradient goes through the whole row with `decoys`, the default for a model that cannot
    # branch, and its control `near`. With records it is `packed` (several contexts and then their questions, the
    # default if three fit and their questions say which text they are about), `spread` (one record at any distance),
    # `as_is`, `block` (one source among look-alikes, the default for code), or `near` (the same with the source near).
    rows: Omissible[str] = None
    # With `branched` rows, this is the weight of the KL divergence from the model without its adapter. It is measured
    # on a passage that the model wrote itself, which follows the context. The default is 3, and 0 turns it off.
    kl_penalty: Omissible[Annotated[float, Field(ge=0)]] = None
    # What a pretrained model learns from your records. With `answers`, the default, it learns their answers. With
    # `distill`, it learns to predict with the source far what it predicts with the source near.
    loss: Omissible[Literal["answers", "distill"]] = None
    # The probes in whose wording a pretrained model's training rows are written. By default there are four, of which
    # one is `key_value`.
    wordings: Omissible[list[str]] = None
    # Your records to train a pretrained model on. By default a part of task.data is used, and the rest is tested.
    data: Omissible[str] = None
    # Whether a whole model is saved at each checkpoint, in runs/RUN/checkpoints.
    keep_checkpoints: bool = Field(default=False, exclude_if=lambda on: not on)
    # The name of one of Accelerate's trackers, such as tensorboard, which then logs to OUT/logs. By default there is
    # none.
    log_with: str | None = None


class Eval(BaseModel):
    model_config = Recipe.model_config

    # The distances at which each model is tested. The default is all that leave room for two sources in a packed row,
    # or 1-120 in a stream.
    distances: Points = None
    # The input lengths at which a length task is tested, up to 10,000. The default is 1-40,50-500:50.
    lengths: Points = None
    # The distances whose scores you saw while you chose the settings. The report then marks the others as held out.
    tuned_on: Points = None
    examples: int = Field(default=256, ge=1, le=10**8)  # How many examples are tested at each distance or length.
    # The random seed of the test rows. Runs that differ in their own seed still meet the same test rows.
    seed: int = Field(default=0, ge=0)
    # The number of training steps after which all distances are scored again, to draw distance against step. By default
    # they are scored only at the end.
    every: Omissible[Annotated[int, Field(ge=1)]] = None
    # How many sources each packed test row shows, of which the last is asked for. The default is the most that fit at
    # every tested distance. With `fill`, each distance gets as many as fit, which makes far ones easier.
    sources: Omissible[Annotated[int, Field(ge=1)] | Literal["fill"]] = None
    # With task.corpus, this says which held-out documents are tested. The default is test. Choose settings on
    # validation.
    split: Omissible[Literal["test", "validation"]] = None
    # With task.corpus, this is the most held-out tokens that the loss is measured on. The default is 1,048,576. The
    # loss at each position is measured on one in 32 of them.
    tokens: Omissible[Annotated[int, Field(ge=1)]] = None
    # A text file on which a pretrained model's loss is measured, to show harm from tuning. The default is two pages of
    # model-written English.
    text: Omissible[str] = None


class RunSettings(BaseModel):
    model_config = Recipe.model_config

    task: dict[str, Any] = {}
    model: dict[str, Any] = {}
    train: Train = Train()
    eval: Eval = Eval()
    # The random seed of a run's first weights, training rows, positions and dropout.
    seed: int = Field(default=0, ge=0, lt=2**63)
    # The folder or Hub id of a dataset that `distgen dataset` wrote, from which rows are read. By default they are
    # generated.
    dataset: str | None = None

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
        if isinstance(task, EpisodeTask) and self.eval.sources:
            task.test_sources = self.eval.sources
        return task

    def mixture(self) -> list[tuple[Task, list[int]]]:
        """Every task that the run trains on, the tested one first, with its band."""
        options = {key: value for key, value in self.training_task().describe().items() if key != "name"}
        others = [(get_task(name, **options), parse_distances(band)) for name, band in self.train.mix.items()]
        return [(self.training_task(), self.band), *others]

    def training_task(self) -> Task:
        """The tested task, with the options that training has of its own."""
        own = self.train.model_dump(include={"filler", "context_length"})
        return self.model_copy(update={"task": self.task | self.train.task | own}).build_task()

    def longest_row(self, task: Task) -> int:
        return max(task.row_length(max(self.band[-1], self.tested[-1])), self.train.context_length or 0)

    def shareable(self) -> dict[str, Any]:
        """The settings that decide a run's results. A local file or folder is named without the path to it."""
        settings = self.model_dump(exclude={"train": {"checkpoint_every", "keep_checkpoints", "log_with"}})
        if self.train.optimizer == "adamw":  # stored runs that name no optimizer must still match
            del settings["train"]["optimizer"]
        if self.dataset is None:
            del settings["dataset"]
        for name, _, key in (key.rpartition(".") for key in PATH_KEYS):
            owner = settings[name] if name else settings
            if key in owner:
                is_a_model = name == "model" or key == "tokenizer"
                owner[key] = _without_path(owner[key], model_name if is_a_model else os.path.basename)
        return settings

    def refuse(self, keys: Iterable[str], why: str) -> None:
        """Raise an `OptionError` if any of these dotted keys is set."""
        for key in keys:
            if operator.attrgetter(key)(self) not in (None, {}):
                raise OptionError(key, f"{why}. Remove it.")

    def open_dataset(self) -> "StoredRows | None":
        if self.dataset is None:
            return None
        from distgen_hf.hub.stored import StoredRows  # `datasets` takes a second to import

        return StoredRows(self.dataset, self.build_task())

    @property
    def axis(self) -> Axis:
        if has_corpus(self.task):
            return LANGUAGE
        return TEXT if is_text(self.task) else TASKS[self.task["name"]].axis

    @property
    def band(self) -> list[int]:
        return parse_distances(getattr(self.train, self.axis.key))

    @property
    def tested(self) -> list[int]:
        return parse_distances(getattr(self.eval, self.axis.key))


@dataclasses.dataclass(frozen=True)
class Run:
    name: str  # of its folder
    variant: str
    settings: RunSettings
    swept: dict[str, str] = dataclasses.field(default_factory=dict)  # each swept key but the seed, and its value here


def is_text(task: dict[str, Any]) -> bool:
    """Whether the `task` section stands for a probe, a user's records or a corpus, and not for rows of symbols."""
    return _has_any(task, "probe", "data", "repo", "corpus")


def has_corpus(task: dict[str, Any]) -> bool:
    """Whether the `task` section stands for a language model that is trained from scratch."""
    return _has_any(task, "corpus")


def _has_any(task: dict[str, Any], *keys: str) -> bool:
    """A plug-in's task may have an option of its own with one of these names."""
    own_options = {field.name for field in dataclasses.fields(TASKS.get(str(task.get("name")), Task).Options)}
    return any(key in task and key not in own_options for key in keys)


def model_name(model: str) -> str:
    """A run's name for `runs/RUN/model`; otherwise the last part of the path or Hub id."""
    path = Path(model).absolute()
    return path.parent.name if path.name == "model" else path.name


def _without_path(value: Any, name_of: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_without_path(each, name_of) for each in value]
    return name_of(value) if isinstance(value, str) and os.path.isabs(value) else value


@contextlib.contextmanager
def section(name: str) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise error.under(name) from None


@contextlib.contextmanager
def blamed_on(key: str) -> Iterator[None]:
    """Report a `UsageError` as a fault of this setting."""
    try:
        yield
    except UsageError as error:
        raise OptionError(key, str(error)) from None
