"""What the report of a study, or of a test of a saved model, says."""

from collections.abc import Sequence
from typing import Any

from ..results import Results
from .axes import REPORTS
from .content import Content, number, without_constant
from .series import Series, folder_prefixes, gather_series
from .style import Picture


def study_figures(folders: Sequence[Results]) -> list[Picture]:
    series = gather_series(folders)
    return REPORTS[series[0].axis].figures(series)


def study_content(folders: Sequence[Results]) -> Content:
    series = gather_series(folders)
    report = REPORTS[series[0].axis]
    several = len({each.setting for each in series}) > 1
    verdicts = [(f"{s.label} ({s.setting})" if several else s.label, report.sentence(s)) for s in series]
    for each in series:
        failed = each.runs[each.runs["status"] == "failed"]
        verdicts += [(run, f"failed: {error}") for run, error in zip(failed["run"], failed["error"], strict=True)]
    marked = any(each.tuned_on for each in series)
    table = [
        _row(each, run) | (_held_out(run) if marked else {}) for each in series for run in each.runs.to_dict("records")
    ]
    seen = _histories(series) + _tunings(series)
    for results, prefix in zip(folders, folder_prefixes(folders), strict=True):
        seen += [prefix + note for note in results.manifest.get("history", [])]
    table = without_constant(table, ["task", "context", "band"])
    return Content(verdicts, table, report.notes + seen, report.grids(series))


def _histories(series: Sequence[Series]) -> list[str]:
    """What else a model has seen than its band, which a reader would take for unseen."""
    notes = []
    for each in series:
        notes += [f"{each.label} was also trained on {task}, at distances {band}." for task, band in each.mix.items()]
        if filler := each.settings.get("train", {}).get("filler"):
            notes.append(f"{each.name} was trained with the {filler} filler, whichever it is tested with.")
        if each.trained_length and each.settings["train"]["steps"]:
            notes.append(f"{each.name} was trained in rows of at most {each.trained_length:,} tokens.")
        if "init_from" in each.settings.get("model", {}):
            unseen = f"{each.axis.name}s outside this band"
            notes.append(f"{each.label} continues a saved model, which may have seen {unseen}.")
    return list(dict.fromkeys(notes))


def _tunings(series: Sequence[Series]) -> list[str]:
    groups: dict[str, list[Series]] = {}
    for each in series:
        if each.tuned_on:
            groups.setdefault(each.tuned_on, []).append(each)
    notes = []
    for tuned_on, members in groups.items():
        whose = "" if len(members) == len(series) else f" of {'; '.join(dict.fromkeys(m.label for m in members))}"
        notes.append(
            f"The study says that the settings{whose} were chosen on the distances {tuned_on}. Held out are the "
            "tested distances outside those and outside the band."
        )
    return notes


def _held_out(run: dict[Any, Any]) -> dict[str, str]:
    return {"held out": number(run.get("held_out"), 3), "worst held out": number(run.get("held_out_worst"))}


def _row(series: Series, run: dict[Any, Any]) -> dict[str, str]:
    context = {} if series.context_length is None else {"context": str(series.context_length)}
    report = REPORTS[series.axis]
    return (
        {"variant": series.label, "task": series.task_label, **context}
        | report.standing(series, run)
        | report.cells(run)
    )
