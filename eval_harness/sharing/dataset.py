"""A study's tasks as a dataset."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from distgen_hf.model.options import OptionError
from distgen_hf.tasks.export import FORMAT_VERSION, RECORD_FILE, Plan, config_name, write_dataset

from ..errors import UsageError, blaming_input
from ..files import StrPath, differences, make_folder, staged_folder
from ..progress import progress_bars
from ..study.expand import Study, load_study
from ..study.settings import Overrides

MAX_TOKENS = 10**11


def export_dataset(
    study: StrPath | Mapping[str, Any],
    overrides: Overrides | None = None,
    *,
    out: StrPath | None = None,
    progress: bool = True,
) -> Path:
    """Write a config for each task and filler of a study, and return the folder (by default `data/<study>`).

    `train` gets `train.steps` times `train.batch_size` rows, drawn with the first run's seed.
    """
    checked = load_study(study, overrides)
    plans = _plans(checked)
    rows = {name: plan.train_rows + plan.examples * (len(plan.tested) + 1) for name, plan in plans.items()}
    if (tokens := sum(rows[name] * plan.task.row_length(plan.band[-1]) for name, plan in plans.items())) > MAX_TOKENS:
        raise UsageError(
            f"the dataset would have {tokens:,} tokens, past the limit of {MAX_TOKENS:,}. Lower train.steps."
        )

    folder = Path("data", checked.name) if out is None else Path(out).expanduser()
    target = folder.resolve()
    make_folder(target.parent)
    with FileLock(target.with_name(f".{target.name}.lock")), progress_bars(progress) as bars:
        if _holds_already(folder, plans):
            return folder
        with staged_folder(target) as staged, blaming_input(OptionError):
            write_dataset(
                staged,
                checked.name,
                plans.values(),
                lambda done: bars.show(checked.name, "rows", done, sum(rows.values())),
            )
    return folder


def _plans(study: Study) -> dict[str, Plan]:
    plans: dict[str, Plan] = {}
    for run in study.runs:
        settings = run.settings
        if settings.dataset is not None:
            raise UsageError(f"run {run.name} reads its rows from a dataset. To generate them, add dataset=null.")
        if settings.train.mix:
            raise UsageError(
                f"run {run.name} mixes tasks, but a config holds one. Add 'train.mix={{}}' to export each."
            )
        if settings.train.filler:
            raise UsageError(
                f"run {run.name} sets train.filler, but a config has one filler in all its splits. "
                "Add train.filler=null, and choose it with task.filler."
            )
        plan = Plan(
            task=settings.build_task(),
            band=settings.band,
            tested=settings.tested,
            examples=settings.eval.examples,
            train_rows=settings.train.steps * settings.train.batch_size,
            seed=study.runs[0].settings.seed,
            eval_seed=settings.eval.seed,
        )
        first = plans.setdefault(config_name(plan.task), plan)
        if gaps := differences(first.describe(), plan.describe()):
            raise UsageError(
                f"run {run.name} needs other rows than an earlier run of the same task and filler ({gaps[0]}). "
                "Fix that setting on the command line, and export once for each of its values."
            )
    return plans


def _holds_already(folder: Path, plans: dict[str, Plan]) -> bool:
    """Whether the folder holds just this dataset. One that holds anything else is refused."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return False
    try:
        record = json.loads((folder / RECORD_FILE).read_text("utf-8"))
    except (OSError, ValueError):
        raise UsageError(f"{folder} is not empty. Choose another --out.") from None
    if record["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{folder} holds a dataset of a newer format. Upgrade distgen-hf, or choose another --out.")
    wanted = {name: plan.describe() for name, plan in plans.items()}
    held = {
        name: {key: config[key] for key in wanted.get(name, ["band"])} for name, config in record["configs"].items()
    }
    gaps = differences(held, wanted)
    files = [f"{name}/{split}.parquet" for name, config in record["configs"].items() for split in config["rows"]]
    gaps += [f"{file} is missing" for file in files if not (folder / file).is_file()]
    if gaps:
        raise UsageError(f"{folder} holds another dataset ({gaps[0][:200]}). Choose another --out, or delete it.")
    return True
