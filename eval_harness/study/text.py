"""A run on text: `task.probe` or `task.data` says what it is tested on, and so what it is trained on."""

import contextlib
import hashlib
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from distgen_hf.model.options import OptionError, UnknownName, checked, require, suggest
from distgen_hf.tasks.task import Rows

from ..backends.backend import Backend
from ..backends.configs import limit_and_window
from ..corpus.record import Record
from ..corpus.sample import sample_of
from ..corpus.sources import Data
from ..errors import UsageError
from ..finetuning import generated, held_out, records
from ..finetuning.plain_text import plain_rows
from ..finetuning.wordings import WORDINGS
from ..probes.options import ProbeOptions, parse_options
from ..probes.plan import DEFAULT_CONTEXT, Curve, plan_curves
from ..progress import RelayedBars
from ..runtime.ranks import new_accelerator
from ..storage.atomic import write_file
from ..storage.records import checksum
from ..text.tokens import Ids, Tokens
from .origin import open_origin
from .schema import RunSettings

HELD_OUT = "held_out.jsonl"
EXAMPLES, SHORT_ROW = 32, 128  # by default. A generated row has a chat template's tokens besides
_SET_ELSEWHERE = ("distances", "examples", "seed", "save_inputs", "audit", "plugin")
TASK_KEYS = ("name", "chat", *(key for key in ProbeOptions.model_fields if key not in _SET_ELSEWHERE))
_ONLY_OF_TASKS = (
    "dataset",
    "train.distances",
    "train.lengths",
    "train.mix",
    "train.filler",
    "eval.lengths",
    "eval.tuned_on",
)


def resolve_text(settings: RunSettings) -> RunSettings:
    """With every section but `model` checked, and its defaults filled in. Rows are built, to show that they fit."""
    for key in (key for key in _ONLY_OF_TASKS if _value(settings, key) not in (None, {})):
        raise OptionError(key, "applies to a task of symbols, not to a probe or to records. Remove it.")
    settings = settings.model_copy(update={"task": _resolve_task(settings)})
    with _blamed_on("train.data" if settings.train.data else "task.data"):
        settings = settings.model_copy(update={"train": settings.train.model_copy(update=_resolve_rows(settings))})
    with _blamed_on("train.context_length"):
        text_rows(settings)(range(len(WORDINGS)))
    with _blamed_on("eval.text"):
        plain_text_rows(settings)
    examples = settings.eval.examples if "examples" in settings.eval.model_fields_set else EXAMPLES
    settings = settings.model_copy(update={"eval": settings.eval.model_copy(update={"examples": examples})})
    with _blamed_on("task"), tempfile.TemporaryDirectory() as scratch:
        curve = plan_test(settings, Path(scratch))
    task = settings.task | {"name": curve.settings["probe"]}
    tests = settings.eval.model_copy(update={"distances": curve.settings["distances"]})
    return settings.model_copy(update={"task": task, "eval": tests})


def text_rows(settings: RunSettings) -> Callable[[range], Rows]:
    kind, length = settings.train.rows, settings.train.context_length
    assert kind
    assert length
    if "data" in settings.task:
        return records.RecordRows(tokens_of(settings), _split(settings)[0], kind, length, settings.seed)
    return generated.GeneratedRows(tokens_of(settings), kind, length, settings.seed)


def probe_options(settings: RunSettings, folder: Path) -> dict[str, Any]:
    """For `probe`. Records that are held out from the training are written into the folder."""
    options = _own_options(settings.task) | settings.eval.model_dump(include={"distances", "examples", "seed"})
    if "data" in options and not settings.train.data:
        tested = _split(settings)[1]
        write_file(folder / HELD_OUT, held_out.as_lines(tested))
        options = {key: value for key, value in options.items() if not key.endswith(("_column", "split", "subset"))}
        options |= {"data": str(folder / HELD_OUT), "question_first": all(each.question_first for each in tested)}
    return options | {"chat": settings.task["chat"]}


def plan_test(settings: RunSettings, folder: Path) -> Curve:
    options = probe_options(settings, folder) | {"tokenizer": open_origin(settings.model).tokenizer}
    reader = Backend(_label(settings), "", Backend.Options.pick(options), new_accelerator().device)
    reader.limit = _limit(settings)
    return plan_curves([reader], parse_options(options), [settings.eval.examples], RelayedBars())[0]


def plain_text_rows(settings: RunSettings) -> list[Ids]:
    return plain_rows(tokens_of(settings), settings.eval.text, _limit(settings))


def tokens_of(settings: RunSettings) -> Tokens:
    return Tokens(open_origin(settings.model).tokenizer, chat=settings.task["chat"], name=_label(settings))


def wording_label(probe: str, *, trained: bool = True) -> str:
    """What of a test was seen in training."""
    if not trained:
        return "not tuned"
    if probe == "data":
        return "held-out contexts"
    is_trained = probe in {getattr(wording, "name", None) for wording in WORDINGS}
    return f"{'trained' if is_trained else 'unseen'} wording, held-out words"


def text_identity(settings: RunSettings) -> dict[str, str]:
    """The content of the files that the run reads."""
    paths = [_value(settings, key) for key in ("task.probe", "task.filler", "eval.text")]
    contents = [checksum(Path(path)) for path in paths if path and Path(path).is_file()]
    contents += [data.identity()["content_sha256"] for data in _data(settings)]
    return {"files_sha256": hashlib.sha256(repr(contents).encode()).hexdigest()[:16]} if contents else {}


def _resolve_task(settings: RunSettings) -> dict[str, Any]:
    task = {key: value for key, value in settings.task.items() if value is not None}
    for key in (key for key in task if key not in TASK_KEYS):
        raise UnknownName(f"task.{key}", f"a probe has no such setting. {suggest(key, TASK_KEYS)}")
    has_template = bool(open_origin(settings.model).tokenizer.chat_template)
    task = {"context_length": min(DEFAULT_CONTEXT, _limit(settings) or DEFAULT_CONTEXT), "chat": has_template} | task
    for key, kind in {"context_length": int, "chat": bool, "data" if "data" in task else "probe": str}.items():
        checked(f"task.{key}", task.get(key), kind)
    require(task["context_length"] > 0, "task.context_length", task["context_length"], "above 0")
    require(has_template or not task["chat"], "task.chat", True, "false for a model without a chat template")
    with _blamed_on("task"):
        probes = parse_options(_own_options(task)).probe
    require(len(probes) == 1, "task.probe", task.get("probe"), "one probe. For several, sweep it")
    return task


def _resolve_rows(settings: RunSettings) -> dict[str, Any]:
    train, tokens, length = settings.train, tokens_of(settings), settings.task["context_length"]
    kinds: tuple[str, ...]
    if "data" in settings.task:
        kinds, trained = records.KINDS, _split(settings)[0]
        length = train.context_length or length
        typical = statistics.median(len(tokens.user_text(record.context)) for record in trained[:64])
        can_pack = typical <= length // 3 and not trained[0].question_first
        default = "packed" if can_pack else "spread"
    elif train.data:
        raise OptionError("train.data", "needs task.data, the records to test on.")
    else:
        kinds, default = generated.KINDS, "decoys"
        length = train.context_length or min(SHORT_ROW + len(tokens.opening("") + tokens.piece(tokens.turn)), length)
    if (kind := train.rows or default) not in kinds:
        raise UnknownName("train.rows", f"unknown value {kind!r}. {suggest(kind, kinds)}")
    return {"rows": kind, "context_length": length}


def _split(settings: RunSettings) -> tuple[list[Record], list[Record]]:
    """The records to train on and those to test on."""
    tested, *others = _data(settings)
    found = [
        [each for each in sample_of(data, 0, RelayedBars()).records if not each.has_parts] for data in (tested, *others)
    ]
    held = found[0] if others else held_out.hold_out(found[0], tested.name)
    if not (trained := held_out.unrelated_to(held, found[-1])):
        raise UsageError("no record with a source is left to train on, without the tested contexts and questions.")
    return trained, held


def _data(settings: RunSettings) -> list[Data]:
    """The tested records first."""
    if "data" not in settings.task:
        return []
    options = parse_options(_own_options(settings.task))
    found = [Data(settings.task["data"], options.columns, options.split, options.subset)]
    if trained := settings.train.data:
        found.append(Data(trained, replace(options.columns, optional=True)))
    return found


def _own_options(task: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in task.items() if key not in ("name", "chat")}


def _label(settings: RunSettings) -> str:
    return Path(settings.model["pretrained"]).name


def _limit(settings: RunSettings) -> int | None:
    return limit_and_window(open_origin(settings.model).checkpoint.config)[0]


def _value(settings: RunSettings, key: str) -> Any:
    name, _, inner = key.partition(".")
    section = getattr(settings, name)
    return dict(section).get(inner) if inner else section


@contextlib.contextmanager
def _blamed_on(key: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise OptionError(key, str(error)) from None
