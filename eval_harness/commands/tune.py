"""Repairing a pretrained model's recall: probe it, train an adapter, probe it again, and compare."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..folders.kind import row_settings_of
from ..folders.scores import ProbeResults
from ..folders.tuning import AFTER, BEFORE, Tuning, TuningManifest
from ..metrics.comparison import comparison_table
from ..metrics.pairing import pair_curves
from ..progress import progress_bars
from ..runs.plan import Study, load_study
from ..runs.run import describe
from ..runs.tasks.choice import task_of
from ..runs.tasks.text import TextTask
from ..runs.tasks.text_tasks import HELD_OUT
from ..runs.tuner import Tuner
from ..runtime.ranks import Ranks
from ..storage.atomic import StrPath, default_folder
from ..storage.folder import OutputFolder
from ..storage.json_files import short_hash
from ..storage.manifests import Settings
from ..study.plugins import plugins_used, refuse_edited_plugins
from ..study.settings import Overrides
from .run import check_launch

PROBES, LORA_RANK = ["key_value", "code"], 8  # by default. Training never sees the wording of the second


def tune(
    model: StrPath,
    overrides: Overrides | None = None,
    *,
    data: StrPath | None = None,
    context_length: int | None = None,
    merge: bool = False,
    out: StrPath | None = None,
    progress: bool = True,
    trust_remote_code: bool = False,
    **reading: Any,
) -> Tuning:
    """Train a LoRA adapter that recalls at every distance, and measure what it gains and what it costs.

    Args:
        model: A Hub id or a folder.
        overrides: Settings of a study, such as `{"train.steps": 200}` or `["model.lora=16"]`.
        data: Records to train on, of which some contexts are held out for the tests. By default rows are generated.
        context_length: Of the tests. By default 1024.
        merge: Whether to save a whole model too, with the adapter added into its weights.
        out: The output folder, by default one under `results`. The same call continues there.
        progress: Whether to show progress on standard error.
        trust_remote_code: Whether to run the model's own code.
        reading: How `data` is read, as in `audit`: `split`, `subset`, `context_column` and so on. Or `repo`.
    """
    flags = {"data": data, "context_length": context_length, "trust_remote_code": trust_remote_code, **reading}
    study, tasks = plan_tuning(model, overrides, merge=merge, out=out, **flags)
    ranks = Ranks()
    runs = [describe(run).settings for run in study.runs]
    default = default_folder("tune", tasks[0].tokens.name, short_hash(runs))
    folder = OutputFolder(Path(out or default).expanduser(), TuningManifest)

    with progress_bars(progress and ranks.is_rank_0) as bars, ranks.held_by_rank_0(folder.locked(bars.say)):
        ranks.on_rank_0(lambda: _begin(folder, tasks, runs))
        tuner = Tuner(study, tasks[0], folder, ranks, bars)
        bars.say(f"Step 1 of 3: probing the model. Results go to {folder.path}.")
        before = tuner.probe_before()
        bars.say("Step 2 of 3: training the adapter.")
        tuner.train()
        bars.say("Step 3 of 3: probing the model with the adapter.")
        after = tuner.probe_after()
        if merge:
            ranks.on_rank_0(tuner.merge)
        ranks.on_rank_0(lambda: folder.note(records=tasks[0].count_records(before.meta.curves[0])))
        return ranks.on_rank_0(lambda: _publish(folder, tuner, before, after))


def plan_tuning(
    model: StrPath,
    overrides: Overrides | None,
    *,
    data: StrPath | None,
    context_length: int | None,
    merge: bool,
    out: StrPath | None,
    trust_remote_code: bool,
    **reading: Any,
) -> tuple[Study, list[TextTask]]:
    """Write the arguments of `tune` as a study, and check all that can be checked without the weights."""
    section = {key: value for key, value in reading.items() if value}
    if context_length is not None:
        section["context_length"] = context_length
    given = {
        "task": section,
        "model": {"pretrained": os.fspath(model), "lora": LORA_RANK, "trust_remote_code": trust_remote_code},
    }
    if data is not None:
        section["data"] = os.fspath(data)
    elif "repo" not in section:
        given["sweep"] = {"task.probe": PROBES}
    study = load_study(given, overrides, called="distgen tune", inherited=lambda _: row_settings_of(out))
    check_launch(study, Ranks(), None)
    tasks = _tasks_of_one_adapter(study)
    tasks[0].placement()
    if merge and tasks[0].origin.checkpoint.is_quantized:
        raise UsageError(
            "--merge: quantized weights would round the adapter away. Leave it out, and serve the two apart."
        )
    return study, tasks


def _tasks_of_one_adapter(study: Study) -> list[TextTask]:
    first = study.runs[0].settings
    if not first.model["lora"] or not first.train.steps:
        raise UsageError(
            "tune trains an adapter, so model.lora and train.steps must be above 0. Otherwise run a study."
        )
    if first.eval.every:
        raise UsageError("tune probes only before and after. For eval.every, run a study.")
    tasks = [task for run in study.runs if isinstance(task := task_of(run.settings), TextTask)]
    if "variants" in study.document or len({task.settings.task["name"] for task in tasks}) < len(study.runs):
        raise UsageError("tune trains one adapter, and can sweep only task.probe. For several, run a study.")
    return tasks


def _begin(folder: OutputFolder[TuningManifest], tasks: list[TextTask], runs: list[Settings]) -> None:
    folder.refuse_changes(*({run["task"]["name"]: run for run in each} for each in (folder.manifest.runs, runs)))
    refuse_edited_plugins(folder.path, folder.manifest.plugins, runs)
    wordings = {task.settings.task["name"]: task.describe_test() for task in tasks}
    name = f"{runs[0]['model']['pretrained']}, tuned"
    folder.begin(name=name, runs=runs, wordings=wordings, plugins=plugins_used(runs))


def _publish(folder: OutputFolder[TuningManifest], tuner: Tuner, before: ProbeResults, after: ProbeResults) -> Tuning:
    pairs = pair_curves(before.curves(None), after.curves(None))
    table = comparison_table([replace(pair, a=BEFORE, b=AFTER) for pair in pairs])
    seconds = (before.meta.seconds or 0) + folder.manifest.training["seconds"] + (after.meta.seconds or 0)
    folder.note(seconds=round(seconds, 1), device=after.meta.device, dtype=after.meta.dtype)
    tuning = Tuning.of(folder.path, folder.manifest, table, before, after)
    tuner.write_cards(tuning.content().verdicts, tuning.recall_figure().image)
    return tuning.publish(folder, [HELD_OUT] if folder.manifest.records else [])
