"""The settings of one run: what they may be, and the task and model that they stand for."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, Field

from distgen_hf import DistGenConfig, get_task
from distgen_hf.model.options import OptionError, checked
from distgen_hf.tasks.axes import Axis
from distgen_hf.tasks.delay import Filler
from distgen_hf.tasks.distances import parse_distances
from distgen_hf.tasks.task import BOS, PAD, TASKS, Task
from distgen_hf.training.recipe import Recipe

from .saved import model_name

if TYPE_CHECKING:
    from distgen_hf.hub.stored import StoredRows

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
        special = {"bos_token_id": BOS, "pad_token_id": PAD}
        fixed = {"vocab_size": len(words)} | {key: words.index(word) for key, word in special.items() if word in words}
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
        from distgen_hf.hub.stored import StoredRows  # `datasets` takes a second to import

        return StoredRows(self.dataset, self.build_task())

    @property
    def axis(self) -> Axis:
        return TASKS[self.task["name"]].axis

    @property
    def band(self) -> list[int]:
        return parse_distances(getattr(self.train, self.axis.key))

    @property
    def tested(self) -> list[int]:
        return parse_distances(getattr(self.eval, self.axis.key))


@contextlib.contextmanager
def section(name: str) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise error.under(name) from None
