"""Repairing a pretrained model's recall: probe it, train an adapter, probe it again, and compare."""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import UsageError
from ..metrics.comparison import comparison_table, overall
from ..metrics.pairing import pair_curves, probe_curves
from ..progress import progress_bars
from ..report.comparison import TABLE
from ..report.page import write_page
from ..report.tuning import findings, judge_tuning, tuning_content, tuning_figures
from ..results import Results
from ..runtime.ranks import Ranks
from ..storage.atomic import StrPath
from ..storage.folder import OutputFolder, package_versions
from ..storage.records import differences
from ..storage.tables import as_csv
from ..study.expand import Study, load_study
from ..study.plugins import plugins_used, refuse_edited_plugins
from ..study.runs import describe
from ..study.settings import Overrides
from ..study.stored_rows import stored_row_settings
from ..study.text import HELD_OUT, count_trained_records, wording_label
from ..study.tuner import Tuner
from .run import check_launch

PROBES, RANK = ["key_value", "code"], 8  # by default. Training never sees the wording of the second


@dataclass(frozen=True, repr=False)
class Tuning:
    folder: Path
    manifest: dict[str, Any]  # `plain_loss` is the loss on plain text before and after
    before: Results
    after: Results
    table: pd.DataFrame  # compare.csv: after minus before
    summary: pd.DataFrame  # its rows for whole curves, with `verdict`
    verdict: str  # helps, no better or harms

    def __repr__(self) -> str:
        return f"Tuning({str(self.folder)!r}, {self.verdict})"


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
        reading: How `data` is read, as in `audit`: `split`, `subset`, `context_column` and so on.
    """
    task = {key: value for key, value in reading.items() if value}
    task |= {} if context_length is None else {"context_length": context_length}
    given = {"model": {"pretrained": os.fspath(model), "lora": RANK, "trust_remote_code": trust_remote_code}}
    given |= (
        {"task": task, "sweep": {"task.probe": PROBES}} if data is None else {"task": task | {"data": os.fspath(data)}}
    )
    study = load_study(given, overrides, called="distgen tune", inherited=lambda _: stored_row_settings(out))
    ranks = Ranks()
    check_launch(study, ranks, None)
    _require_one_adapter(study)
    runs = [describe(run)["settings"] for run in study.runs]
    folder = OutputFolder(_default_folder(runs) if out is None else Path(out).expanduser(), "tuning")

    with progress_bars(progress and ranks.leads) as bars, ranks.on_leader(folder.locked(bars.say)):
        ranks.by_leader(lambda: _begin(folder, study, runs))
        tuner = Tuner(study, folder, ranks, bars)
        bars.say(f"Step 1 of 3: probing the model. Results go to {folder.path}.")
        before = tuner.probe_before()
        bars.say("Step 2 of 3: training the adapter.")
        tuner.train()
        bars.say("Step 3 of 3: probing the model with the adapter.")
        after = tuner.probe_after(merge=merge)
        table = _compare(before, after)
        if "data" in study.runs[0].settings.task:
            ranks.by_leader(lambda: folder.note({"records": _count_records(study, before)}))
        manifest = ranks.by_leader(lambda: _publish(folder, tuner, table, before, after))
    return Tuning(folder.path, manifest, before, after, table, overall(table), judge_tuning(manifest, table)[0])


def _require_one_adapter(study: Study) -> None:
    first = study.runs[0].settings
    if not first.model["lora"] or not first.train.steps:
        raise UsageError(
            "tune trains an adapter, so model.lora and train.steps must be above 0. Otherwise run a study."
        )
    if "variants" in study.document or len({run.settings.task["name"] for run in study.runs}) < len(study.runs):
        raise UsageError("tune trains one adapter, and can sweep only task.probe. For several, run a study.")


def _default_folder(runs: list[dict[str, Any]]) -> Path:
    name = re.sub(r"[^\w.-]+", "-", Path(runs[0]["model"]["pretrained"]).name)
    return Path("results", f"tune-{name}-{hashlib.sha256(repr(runs).encode()).hexdigest()[:6]}")


def _begin(folder: OutputFolder, study: Study, runs: list[dict[str, Any]]) -> None:
    held = folder.manifest
    if held and (gaps := differences(*({run["task"]["name"]: run for run in each} for each in (held["runs"], runs)))):
        raise UsageError(f"{folder.path} holds another tuning ({gaps[0][:200]}). Choose another --out, or delete it.")
    refuse_edited_plugins(folder.path, held.get("plugins", {}), runs)
    wordings = {run.settings.task["name"]: wording_label(run.settings) for run in study.runs}
    name = f"{runs[0]['model']['pretrained']}, tuned"
    folder.begin(held | {"name": name, "runs": runs, "wordings": wordings, "plugins": plugins_used(runs)})


def _count_records(study: Study, before: Results) -> dict[str, Any]:
    trained, too_long = count_trained_records(study.runs[0].settings)
    (curve,) = before.manifest["curves"]
    counts = {"trained": trained, "too_long": too_long, "held_out": curve["records"], "tested": curve["examples"]}
    return counts | {"left_out": curve["left_out"]}


def _compare(before: Results, after: Results) -> pd.DataFrame:
    pairs = pair_curves(*(probe_curves(each.manifest, each.items) for each in (before, after)))
    return comparison_table([replace(pair, a="before", b="after") for pair in pairs])


def _publish(
    folder: OutputFolder, tuner: Tuner, table: pd.DataFrame, before: Results, after: Results
) -> dict[str, Any]:
    manifest = folder.manifest
    pictures = tuning_figures(manifest, table, before, after)
    tuner.write_cards(findings(manifest, table), pictures[0].png)
    folder.write(TABLE, as_csv(table))
    seconds = before.manifest["seconds"] + manifest["training"]["seconds"] + after.manifest["seconds"]
    facts = {"seconds": round(seconds, 1), "versions": package_versions()}
    facts |= {key: after.manifest[key] for key in ("device", "dtype")}
    write_page(folder, manifest["name"], tuning_content(manifest, table), pictures, [manifest | facts])
    folder.finish(facts, [HELD_OUT] if "records" in manifest else [])
    return folder.manifest
