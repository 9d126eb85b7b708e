"""A run on text: `task.probe` or `task.data` says what it is tested on, and so what it is trained on."""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from distgen_hf.model.options import OptionError, UnknownName, checked, require, suggest
from distgen_hf.tasks.task import Rows

from ..backends.backend import Backend
from ..backends.configs import limit_and_window
from ..corpus.record import Record
from ..corpus.rivals import Rivals
from ..corpus.sample import sample_of
from ..corpus.sources import Data
from ..errors import UsageError
from ..finetuning import generated, held_out, records
from ..finetuning.plain_text import plain_rows
from ..finetuning.wordings import WORDINGS
from ..probes.options import ProbeOptions, parse_options
from ..probes.plan import DEFAULT_CONTEXT, Curve, plan_curves
from ..probes.probe import Probe
from ..probes.wording import find_probes
from ..progress import RelayedBars
from ..runtime.ranks import new_accelerator
from ..storage.keeping import write_keeping
from ..storage.records import checksum, checksum_of_record
from ..text.tokens import Ids, Tokens
from .origin import open_origin
from .schema import RunSettings, blamed_on

HELD_OUT = "held_out.jsonl"
ROW_LENGTH = 512  # by default. A generated row has a chat template's tokens besides
_SET_ELSEWHERE = ("distances", "examples", "seed", "save_inputs", "audit", "plugin")
TASK_KEYS = ("name", "chat", *(key for key in ProbeOptions.model_fields if key not in _SET_ELSEWHERE))
_ONLY_OF_TASKS = (
    "dataset",
    "train.distances",
    "train.lengths",
    "train.mix",
    "train.filler",
    "eval.lengths",
    "eval.sources",
    "eval.tuned_on",
)


def resolve_text(settings: RunSettings) -> RunSettings:
    """With every section but `model` checked, and its defaults filled in. Rows are built, to show that they fit."""
    for key in (key for key in _ONLY_OF_TASKS if _value(settings, key) not in (None, {})):
        raise OptionError(key, "applies to a task of symbols, not to a probe or to records. Remove it.")
    settings = settings.model_copy(update={"task": _resolve_task(settings)})
    with blamed_on("train.data" if settings.train.data else "task.data"):
        settings = settings.model_copy(update={"train": settings.train.model_copy(update=_resolve_rows(settings))})
    with blamed_on("train.wordings"):
        wordings = _wordings(settings)
    with blamed_on("train.context_length"):
        text_rows(settings)(range(len(wordings)))
    with blamed_on("eval.text"):
        plain_text_rows(settings)
    usual = parse_options(_own_options(settings.task)).examples
    examples = settings.eval.examples if "examples" in settings.eval.model_fields_set else usual
    settings = settings.model_copy(update={"eval": settings.eval.model_copy(update={"examples": examples})})
    with blamed_on("task"), tempfile.TemporaryDirectory() as scratch:
        curve = plan_test(settings, Path(scratch))
    task = {**settings.task, "name": curve.settings["probe"]}
    if settings.task.get("name", task["name"]) != task["name"]:
        raise OptionError("task.name", f"follows from task.probe or task.data, and is '{task['name']}'. Remove it.")
    tests = settings.eval.model_copy(update={"distances": curve.settings["distances"]})
    return settings.model_copy(update={"task": task, "eval": tests})


def text_rows(settings: RunSettings) -> Callable[[range], Rows]:
    kind, length = settings.train.rows, settings.train.context_length
    assert kind
    assert length
    if "data" in settings.task:
        return records.RecordRows(tokens_of(settings), split_records(settings)[0], kind, length, settings.seed)
    return generated.GeneratedRows(tokens_of(settings), kind, length, settings.seed, _wordings(settings))


def probe_options(settings: RunSettings, folder: Path) -> dict[str, Any]:
    """For `probe`. Records that are held out from the training are written into the folder."""
    options = _own_options(settings.task) | settings.eval.model_dump(include={"distances", "examples", "seed"})
    if "data" in options:
        tested = split_records(settings)[1]
        write_keeping(folder / HELD_OUT, held_out.as_lines(tested))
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


def wording_label(settings: RunSettings) -> str:
    """What of the test was seen in training. A wording counts as seen if its source or its cue was."""
    if not settings.train.steps:
        return "not tuned"
    if "data" in settings.task:
        return "held-out contexts"
    (tested,) = find_probes(parse_options(_own_options(settings.task)).probe)
    seen = {template.strip() for wording in _wordings(settings) for template in (wording.source, wording.cue)}
    return f"{'trained' if seen & {tested.source.strip(), tested.cue.strip()} else 'unseen'} wording, held-out words"


def text_identity(settings: RunSettings) -> dict[str, dict[str, Any]]:
    """For each section that names files, a hash of their content."""
    paths = {"task": [settings.task.get("probe"), settings.task.get("filler")], "eval": [settings.eval.text]}
    paths["train"] = [*(settings.train.wordings or [])]
    contents = {
        name: [checksum(Path(path)) for path in own if path and Path(path).is_file()] for name, own in paths.items()
    }
    for name, data in zip(("task", "train"), _data(settings), strict=False):
        contents[name].append(data.identity()["content_sha256"])
    hashes = {name: checksum_of_record({"files": own})[:16] for name, own in contents.items() if own}
    identity: dict[str, dict[str, Any]] = {name: {"files_sha256": digest} for name, digest in hashes.items()}
    if "data" in settings.task:
        identity["task"]["split_version"] = held_out.SPLIT_VERSION
    return identity


def count_trained_records(settings: RunSettings) -> tuple[int, int]:
    """Those that fit a training row, and those that do not."""
    rows = text_rows(settings)
    assert isinstance(rows, records.RecordRows)
    fitting = rows.count_fitting()
    return fitting, len(rows.records) - fitting


def _wordings(settings: RunSettings) -> Sequence[type[Probe]]:
    """Of generated rows."""
    if settings.train.wordings is None:
        return WORDINGS
    found = find_probes(parse_options({"probe": settings.train.wordings}).probe)
    if not found or any(kind.query_ids is not Probe.query_ids or kind.earlier_values for kind in found):
        raise UsageError("must name probes that ask for one fact by its key, such as key_value, code or a YAML file.")
    return found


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
    with blamed_on("task"):
        options = parse_options(_own_options(task))
    require(len(options.probe) == 1, "task.probe", task.get("probe"), "one probe. For several, sweep it")
    task.pop("layout", None)  # so that it has one place in the record, wherever it came from
    return task | {"layout": options.layout}


def _resolve_rows(settings: RunSettings) -> dict[str, Any]:
    train, tokens, length = settings.train, tokens_of(settings), settings.task["context_length"]
    kinds: tuple[str, ...]
    if "data" in settings.task:
        require(train.wordings is None, "train.wordings", train.wordings, "left out with task.data")
        kinds, trained = records.KINDS, split_records(settings)[0]
        length = train.context_length or length
        typical = statistics.median(len(tokens.user_text(record.context)) for record in trained[:64])
        must_be_alone = statistics.fmean(map(Rivals(trained).fits_any_text, trained[:64])) > 0.5
        can_pack = typical <= length // 3 and not trained[0].question_first and not must_be_alone
        default = "packed" if can_pack else "spread"
    elif train.data:
        raise OptionError("train.data", "needs task.data, the records to test on.")
    else:
        kinds, default = generated.KINDS, "decoys"
        length = train.context_length or min(ROW_LENGTH + len(tokens.opening("") + tokens.piece(tokens.turn)), length)
    if (kind := train.rows or default) not in kinds:
        raise UnknownName("train.rows", f"unknown value {kind!r}. {suggest(kind, kinds)}")
    return {"rows": kind, "context_length": length}


def split_records(settings: RunSettings) -> tuple[list[Record], list[Record]]:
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
