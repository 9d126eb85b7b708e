"""One run from start to end: train or continue, test, and save."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from filelock import FileLock, Timeout

from distgen_hf import build_tokenizer
from distgen_hf.hub.cards import CURVE_FILE, model_card
from distgen_hf.model.modeling_distgen import DistGenLanguageModel, language_model_class
from distgen_hf.tasks.dice import derive_seed
from distgen_hf.training.checkpoint import CheckpointError
from distgen_hf.training.curve import Diverged
from distgen_hf.training.loop import Training

from ..files import make_folder, read_record, staged_folder, write_file, write_record
from ..launch import Team, describe_device, new_accelerator
from ..pretrained import quiet_libraries
from ..report.sentences import describe_seeds
from .expand import Run
from .folder import CHECKPOINT, ERROR, RESULT, run_folder, still_wanted
from .saved import fingerprint, load_model
from .schema import RunSettings
from .scoring import row_sources, score_model, task_facts
from .settings import dump_yaml
from .tabulate import describe, tabulate
from .twins import finished_twin

Report = Callable[[str, int, int, str], None]  # the stage, how much is done, of how much, and a detail


def execute(run: Run, out: Path, team: Team, report: Report) -> str | None:
    """Finish the run, unless it is finished. Returns why it failed, if it did."""
    folder = run_folder(out, run.name)
    with contextlib.ExitStack() as stack:
        try:
            if team.by_leader(lambda: stack.enter_context(_claim(folder, report))):
                return None
            if not team.by_leader(lambda: still_wanted(out, run)):
                return "another command has changed its settings"
            _train_and_test(run, folder, team.by_leader(lambda: finished_twin(out, run.name)), team, report)
            failure = None
        except Exception as error:
            foreseen = isinstance(error, Diverged | CheckpointError | FloatingPointError | OSError)
            failure = str(error) if foreseen else f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        failure = next(filter(None, team.gather(failure, patient=False)), None)
        if failure and team.leads:
            record_failure(folder, failure)
        return failure


def record_failure(folder: Path, failure: str) -> None:
    with contextlib.suppress(OSError):  # a full disk may be the failure
        write_file(folder / ERROR, failure + "\n")


@contextlib.contextmanager
def _claim(folder: Path, report: Report) -> Iterator[bool]:
    """Hold the run against other commands, and tell whether it is finished. A dead process holds no lock."""
    make_folder(folder)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        report("waiting for another command", 0, 1, "")
        lock.acquire()
    try:
        (folder / ERROR).unlink(missing_ok=True)
        yield (folder / RESULT).is_file()
    finally:
        lock.release()


def _train_and_test(run: Run, folder: Path, twin: Path | None, team: Team, report: Report) -> None:
    settings = run.settings
    task = settings.build_task()
    config = settings.build_config(task)
    config.trained_on = settings.shareable()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(derive_seed(settings.seed, "weights"))
        model = language_model_class(config.attention)(config)
    if origin := twin or settings.model.get("init_from"):
        model.load_state_dict(load_model(str(origin)).state_dict())

    with _tracking(run, folder) as accelerator:
        if twin:
            record = read_record(twin / RESULT)
            record["seconds"] = 0.0
            for point in record["curve"]:
                _log(accelerator, point)
        else:
            record = _train(model, settings, folder / CHECKPOINT, accelerator, team, report)
        started = time.perf_counter()
        model.to(team.device).eval()
        scores = score_model(model, settings, team, lambda done, total: report("testing", done, total, ""))
        for row in scores:
            accelerator.log({f"test/exact_match_by_{task.axis}": row["exact_match"]}, step=row[task.axis])

    if team.leads:
        record |= {"scores": scores, **task_facts(task), "seconds": record["seconds"] + time.perf_counter() - started}
        with staged_folder(folder / "model") as staged:
            _save_model(model, run, record, staged)
        write_record(folder / RESULT, record)  # last, since this is what marks the run as finished
        (folder / CHECKPOINT).unlink(missing_ok=True)


def _train(
    model: DistGenLanguageModel,
    settings: RunSettings,
    checkpoint: Path,
    accelerator: Accelerator,
    team: Team,
    report: Report,
) -> dict[str, Any]:
    """Take the steps that remain, and return what the run's record says of its training."""
    rows, ragged = row_sources(settings)[0], settings.axis == "length"
    training = Training(model, rows, settings.train, seed=settings.seed, accelerator=accelerator, ragged=ragged)
    if team.by_leader(checkpoint.is_file):
        training.restore(checkpoint)

    def on_point(point: dict[str, Any]) -> None:
        _log(accelerator, point)
        report("training", point["step"], settings.train.steps, f"exact match {point['exact_match']:.2f}")

    report("training", training.step, settings.train.steps, "")
    training.run(save=lambda data: write_file(checkpoint, data), report=on_point)
    return {
        "weights": fingerprint(model),
        "curve": training.curve.points,
        "seconds": training.seconds,
        "ms_per_step": round(1000 * training.seconds / settings.train.steps, 1),
        "device": describe_device(team.device),
        "dtype": training.precision,
        "processes": team.size,
    }


def _log(accelerator: Accelerator, point: dict[str, Any]) -> None:
    accelerator.log({f"train/{key}": point[key] for key in ("loss", "exact_match")}, step=point["step"])


@contextlib.contextmanager
def _tracking(run: Run, folder: Path) -> Iterator[Accelerator]:
    tracker = run.settings.train.log_with
    accelerator = new_accelerator(log_with=tracker, project_dir=folder.parents[1] / "logs")
    if tracker:
        accelerator.init_trackers(run.name)
    try:
        yield accelerator
    finally:
        for each in accelerator.trackers:  # `end_training` would also end the process group, which later runs need
            each.finish()


def _save_model(model: DistGenLanguageModel, run: Run, outcome: dict[str, Any], folder: Path) -> None:
    from ..report.curves import run_figure  # matplotlib is slow to import, and only the leader needs it

    task = run.settings.build_task()
    results, runs, _ = tabulate({run.name: describe(run)}, {run.name: outcome})
    with quiet_libraries():
        model.save_pretrained(folder)
    build_tokenizer(task.vocabulary).save_pretrained(folder)
    (folder / CURVE_FILE).write_bytes(run_figure(runs, results))
    facts = {"name": run.name, "band": run.settings.band, "scores": outcome["scores"], "summary": runs.iloc[0]}
    card = model_card(model, task, study=dump_yaml(run.settings.shareable()), sentence=describe_seeds(runs), **facts)
    (folder / "README.md").write_text(card, "utf-8")
