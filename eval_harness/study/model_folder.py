"""A finished run's model as a folder that is ready for the Hub."""

import shutil

from distgen_hf import build_tokenizer
from distgen_hf.hub.cards import CURVE_FILE, model_card
from distgen_hf.model.modeling_distgen import DistGenLanguageModel

from ..metrics.axes import axis_of_run
from ..metrics.runs import tabulate_runs
from ..report.axes import REPORTS
from ..report.sentences import describe_seeds
from ..report.series import Series
from ..runtime.loading import quiet_libraries
from ..storage.atomic import staged_folder
from ..storage.runs import Outcome, RunFolder
from ..storage.yaml_text import dump_yaml
from .runs import Run, describe


def save_model(model: DistGenLanguageModel, run: Run, outcome: Outcome, folder: RunFolder) -> None:
    task, described = run.settings.build_task(), describe(run)
    results, summary, training = tabulate_runs({run.name: described}, {run.name: outcome})
    series = Series(run.variant, summary, results, training, axis_of_run(described))
    card = model_card(
        model,
        task,
        name=run.name,
        band=run.settings.band,
        study=dump_yaml(run.settings.shareable()),
        sentence=describe_seeds(summary),
        scores=outcome["scores"],
        summary=summary.iloc[0],
    )
    if any(path.parent == folder.model for path in folder.damaged_files()):  # its owner may have put it there
        shutil.rmtree(aside := folder.model.with_name("model.damaged"), ignore_errors=True)
        folder.model.rename(aside)
    with staged_folder(folder.model) as staged:
        with quiet_libraries():
            model.save_pretrained(staged)
        build_tokenizer(task.vocabulary).save_pretrained(staged)
        (staged / CURVE_FILE).write_bytes(REPORTS[series.axis].card_figure(series))
        (staged / "README.md").write_text(card, "utf-8")
