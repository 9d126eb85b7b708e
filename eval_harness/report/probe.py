"""What the report of a probe says."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ..analysis.probes import items_of_curve
from ..results import OfProbe
from ..storage.columns import LABELS
from ..storage.manifests import BASE, ProbeCurve
from . import slots, verdict
from .comparison import comparison_verdicts
from .content import Content, Grid, number, without_constant
from .conversations import conversation_caveats, conversation_notes
from .explanation import title_of, with_interval
from .series import folder_prefixes
from .servers import server_caveats, server_warnings
from .variants import as_lines, describe_changes, variant_notes, variant_verdicts
from .wrong_answers import describe_ambiguous, failed_rows, mistake_sentences

_ANCHORS = {
    "query": "The query is anchored: it keeps its position, so the tokens attended to are equally many at every "
    "distance. A farther source is then also nearer to the row's start; --anchor source is the control for that.",
    "source": "The source is anchored: it keeps its position and the query moves, with filler after the answer. A "
    "causal model never sees that filler, so a larger distance also means more tokens attended to.",
}
_TRY_THE_OTHER_ANCHOR = (
    "A farther source is also nearer to the row's start. To tell that place from the distance, add --anchor source."
)
_TRY_EXPLAIN = "To learn whether the decoys, the length or the distance cause the drop, run explain in place of probe."
_NOTES = [
    "The distance is the number of tokens between the end of the source and the start of the query. Exact match is "
    "the share of replies that hold the answer as whole words, and no other candidate of the row. Intervals are 95% "
    "Wilson intervals, which allow for items that share an example or a context.",
    "The floor is the score when the source is not in the context. Decoys are the other sources that a query faces, "
    "and chance is the score of picking any source's value. A signal is a score above both, with 95% confidence.",
    verdict.NOTE,
    slots.NOTE,
]


def probe_tables(folders: Sequence[OfProbe]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The results and the summary of all folders, with each model's name saying which folder it is from."""
    named = list(zip(folders, folder_prefixes(folders), strict=True))
    results = [each.results.assign(model=prefix + each.results["model"].astype(str)) for each, prefix in named]
    summaries = [each.summary.assign(model=prefix + each.summary["model"].astype(str)) for each, prefix in named]
    return pd.concat(results, ignore_index=True), pd.concat(summaries, ignore_index=True)


def probe_content(folders: Sequence[OfProbe], differences: pd.DataFrame) -> Content:
    """`differences` are those within the one folder, and empty for several."""
    first, content = folders[0], _curves_content(list(map(as_lines, folders)))
    notes = [*dict.fromkeys(note for each in folders for note in variant_notes(each.meta)), *content.notes]
    changed = [sentence for each in folders for sentence in describe_changes(each.meta, of_base=True)]
    of_roles = conversation_caveats(folders)
    content, notes = replace(content, caveats=changed + of_roles + content.caveats), of_roles + notes
    if differences.empty:
        return replace(content, notes=notes)
    of_models = comparison_verdicts(differences[differences["variant"] == BASE])
    if not (of_variants := variant_verdicts(first, differences)):
        verdicts, conclusion = content.verdicts + of_models, content.conclusion + of_models
        return replace(content, verdicts=verdicts, conclusion=conclusion, notes=notes)
    lines = as_lines(first)
    incomplete = lines.summary.query("status != 'done'").to_dict("records")
    opening = server_warnings(lines.summary, [lines.meta]) + of_variants + of_models
    opening += [(row["model"], verdict.describe_incomplete(row)) for row in incomplete]
    others = [each for each in content.verdicts if each not in opening]
    return replace(content, verdicts=opening + others, conclusion=opening, notes=notes)


def _curves_content(folders: Sequence[OfProbe]) -> Content:
    results, summary = probe_tables(folders)
    tested = results.groupby(["model", "probe", "context_length"])["distance"].agg(list)
    curves, items = {}, {}
    for each, prefix in zip(folders, folder_prefixes(folders), strict=True):
        for curve in each.meta.curves:
            key = prefix + curve.model, curve.probe, curve.context_length
            curves[key], items[key] = curve, items_of_curve(each.items, curve)
    by_slot = slots.slot_curves(folders)
    verdicts = server_warnings(summary, [each.meta for each in folders])
    slot_findings, hints, table, notes = [], [], [], list(_NOTES)
    own_paths: list[str] = []
    for row in summary.to_dict("records"):
        key = row["model"], row["probe"], row["context_length"]
        title = title_of(key)
        verdicts.append((title, verdict.describe_verdict(row, tested.get(key, []), curves[key])))
        if both_ways := describe_ambiguous(items[key], curves[key].exposed):
            verdicts.append((title, both_ways))
        if row["shape"] in ("falls", "dips", "rises") and row["anchor"] == "query":
            hints.append(_TRY_THE_OTHER_ANCHOR)
        if of_slots := slots.describe_slots(row, by_slot.get(key)):
            slot_findings.append((f"{title}, slots", of_slots))
        table.append(_cells(row))
        notes += [_ANCHORS[row["anchor"]], _setting(row)]
        if not pd.isna(row["window"]) and row["window"] < row["context_length"]:
            notes.append(f"Some layers of {row['model']} see only the last {row['window']:.0f} tokens (dash-dotted).")
    conclusion = list(verdicts)
    verdicts += slot_findings
    for manifest in (each.meta for each in folders):
        notes += [note for curve in manifest.curves if curve.data for note in _data_notes(curve)]
        if band := manifest.band:
            notes.append(f"Most distances in the audited data lie from {band[0]} to {band[1]}.")
        for curve in (curve for curve in manifest.curves if curve.left_out):
            reasons = ", ".join(f"{count:,} {why}" for why, count in curve.left_out.items())
            verdicts.append((str(curve.data), f"left out before {curve.examples} records were found: {reasons}"))
        if not all(curve.paired for curve in manifest.curves):
            notes.append("There are fewer examples than distances in a context, so distances are only partly paired.")
        for curve in (curve for curve in manifest.curves if curve.unknown_tokens):
            share = f"{curve.unknown_tokens:.1%} of the tokens of {curve.probe}"
            notes.append(f"The tokenizer of {curve.model} does not know {share}, which may lower its scores.")
        for method in dict.fromkeys(manifest.scoring.values()):
            labels = [label for label, used in manifest.scoring.items() if used == method]
            which = "" if len(labels) == len(manifest.scoring) else f": {'; '.join(labels)}"
            is_notable = method.startswith("the model's own generate")
            (own_paths if is_notable else notes).append(f"Scored by {method}{which}.")
    moves = (slots.describe_what_moves(curve) for each in folders for curve in each.meta.curves)
    caveats = [
        *dict.fromkeys(filter(None, [*own_paths, *moves, *hints])),
        *dict.fromkeys(_sample_of(curve) for each in folders for curve in each.meta.curves if curve.data),
        *server_caveats(summary, [each.meta for each in folders]),
    ]
    return Content(
        list(dict.fromkeys(verdicts)),
        without_constant(table, ["model", "probe", "context"]),
        list(dict.fromkeys(caveats + notes + conversation_notes(folders))),
        grids=_by_distance(results),
        caveats=caveats,
        mistakes=mistake_sentences(folders),
        failures=failed_rows(folders),
        conclusion=conclusion,
        command="distgen show DIR --wrong" if len(folders) == 1 and (results["exact_match"] < 1).any() else None,
        purpose="To read the wrong answers",
        hint=_TRY_EXPLAIN if (summary["verdict"] == "drop").any() and len(summary) == 1 else None,
    )


def _by_distance(results: pd.DataFrame) -> list[Grid]:
    def cells(row: dict[Any, Any]) -> dict[str, str]:
        return {"distance": str(row["distance"]), "exact match": with_interval(row, "exact_match"), "n": str(row["n"])}

    curves = results.groupby(LABELS, sort=False)
    return [Grid(title_of(key), list(map(cells, own.to_dict("records"))), "", long=True) for key, own in curves]


def _sample_of(curve: ProbeCurve) -> str:
    sample = f"This tests {curve.examples} of the {curve.records:,} records of {curve.data}, drawn at random."
    return f"{sample} They take room themselves, so farther distances need a larger --context-length."


def _data_notes(curve: ProbeCurve) -> list[str]:
    notes = ["The floor is what the model knew anyway. Intervals allow for records that share an article or a file."]
    if curve.reading:
        notes.append(f"It was read as {curve.reading}. The table has the number of decoys in a median row.")
    if cut := curve.cut_sentences:
        notes.append(
            f"In {cut} rows of {curve.model}, the distance is too short for the rest of the source's sentence."
        )
    return notes


def _setting(row: dict[Any, Any]) -> str:
    rows = f"layout {row['layout']}, {row['prompt']} prompt, {row['shots']} worked examples, filler {row['filler']}"
    return f"{row['probe']}: {rows}."


def _cells(row: dict[Any, Any]) -> dict[str, str]:
    done = row["status"] == "done"
    return {
        "model": row["model"],
        "probe": row["probe"],
        "context": str(row["context_length"]),
        "mean": f"{row['mean']:.2f} ({row['ci_low']:.2f}-{row['ci_high']:.2f})" if done else row["status"],
        "verdict": row["verdict"].replace("_", " "),
        "shape": row["shape"],
        "holds to": number(row["holds_to"], 0),
        "near": f"{row['near']:.2f} at {row['near_distance']:.0f}" if done else "",
        "worst": f"{row['worst']:.2f} at {row['worst_distance']:.0f}" if done else "",
        **({"token F1": number(row["f1"])} if "f1" in row else {}),
        "floor": number(row["floor"]),
        "decoys": str(row["decoys"]),
        "chance": number(row["chance"]),
    }
