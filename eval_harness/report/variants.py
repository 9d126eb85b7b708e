"""What a probe's report says of its variants, and the names under which their curves are shown."""

import functools
from dataclasses import replace
from typing import Any

import pandas as pd

from ..analysis.comparison import difference, overall
from ..analysis.pairing import Paired
from ..analysis.probes import items_of_curve
from ..analysis.variants import changes_nothing, paired_curves
from ..results import OfProbe
from ..storage.manifests import BASE, ProbeCurve, ProbeManifest, line_of
from .comparison import spell_difference
from .conversations import describe_kept

_NOT_APPLIED = "Every score equals that of base to the last digit, which usually means that it was not applied"
_MOST_LISTED = 6  # distances


def as_lines(folder: OfProbe) -> OfProbe:
    """Give the folder as if each variant were a model, under the name that its line has in a report."""
    manifest = folder.meta
    names = manifest.line_names()
    if all(curve.variant == BASE for curve in manifest.curves):
        return folder

    def renamed(table: pd.DataFrame) -> pd.DataFrame:
        lines = map(line_of, table["model"], table["variant"])
        return table.assign(model=[names[line] for line in lines], variant=BASE)

    def rekeyed(by_line: dict[str, Any]) -> dict[str, Any]:
        return {names.get(line, line): value for line, value in by_line.items()}

    curves = [curve.model_copy(update={"model": names[curve.line], "variant": BASE}) for curve in manifest.curves]
    pairs = zip(manifest.curves, curves, strict=True)
    methods = {new.name: manifest.scoring[old.name] for old, new in pairs if old.name in manifest.scoring}
    shown = {"curves": curves, "scoring": methods, "refused_parameters": rekeyed(manifest.refused_parameters)}
    shown["penalized"] = [names.get(line, line) for line in manifest.penalized]
    return replace(
        folder,
        meta=manifest.model_copy(update=shown),
        results=renamed(folder.results),
        summary=renamed(folder.summary),
        _read_items=functools.partial(renamed, folder.items),
    )


def variant_verdicts(folder: OfProbe, differences: pd.DataFrame) -> list[tuple[str, str]]:
    """Give one sentence for each curve of a variant: whether it is better or worse, by how much, and where."""
    found, manifest = [], folder.meta
    for base, curve, pair in paired_curves(manifest, folder.items):
        if curve.variant == BASE:
            continue
        is_own = (differences[["b", *pair.labels]] == [pair.b, *pair.labels.values()]).all(axis=1)
        (whole,) = overall(differences[is_own]).to_dict("records")
        before, after, change = spell_difference(whole)
        words = f"{whole['verdict']}, with {after} against {before} for {BASE}. The difference is {change}"
        words += _where(differences[is_own].dropna(subset="distance"), whole["verdict"])
        if whole["verdict"] != "worse":
            words += _worse_alone(pair, count_variants(manifest))
        if (length := curve.row_tokens or curve.context_length) != (base.row_tokens or base.context_length):
            words += f". Its rows have up to {length:,} tokens"
        if kept := describe_kept(items_of_curve(folder.items, curve)):
            words += f". {kept}"
        if changes_nothing(folder.items, base, curve):
            words += f". {_NOT_APPLIED}"
        found.append((_title(manifest, base, pair.b), words))
    return found


def describe_changes(manifest: ProbeManifest, *, of_base: bool) -> list[str]:
    """Say what was changed in `base`, and so in the whole probe, or else in each other variant."""
    names, sentences = manifest.line_names(), []
    for curve in manifest.curves:
        if curve.changes and (curve.variant == BASE) == of_base:
            settings = ", ".join(f"{key}={value}" for key, value in curve.changes.items())
            sentences.append(f"{names[curve.line]} was scored with {settings}.")
    return list(dict.fromkeys(sentences))


def variant_notes(manifest: ProbeManifest) -> list[str]:
    if not (count := count_variants(manifest)):
        return []
    method = (
        f"Each variant is scored on the examples of {BASE}. The intervals are widened, after Bonferroni, so that all "
        f"{count} hold together at 95%. A verdict is of the mean over the distances."
    )
    return [method, *describe_changes(manifest, of_base=False)]


def _title(manifest: ProbeManifest, base: ProbeCurve, line: str) -> str:
    bases = {(curve.probe, curve.context_length) for curve in manifest.curves if curve.variant == BASE}
    return line if len(bases) == 1 else f"{line}, {base.probe}, context {base.context_length}"


def _worse_alone(pair: Paired, variants: int) -> str:
    """Name a loss at single distances, which the mean may hide. This allows for the number of distances too."""
    by_distance = pair.items.groupby("distance")
    found = {point: difference(items, variants * len(by_distance)) for point, items in by_distance}
    losses = [
        f"{each['b_score']:.2f} against {each['a_score']:.2f} at distance {point}"
        + (", which is exposed and so is not in the mean" if point in pair.exposed else "")
        for point, each in found.items()
        if each["ci_high"] < 0
    ]
    if losses:
        return f". But it is detectably worse with {'; and with '.join(losses[:_MOST_LISTED])}"
    point = min(found, key=lambda point: found[point]["difference"])
    if difference(by_distance.get_group(point), variants)["ci_high"] >= 0:
        return ""
    return (
        f". But at distance {point} it falls from {found[point]['a_score']:.2f} to {found[point]['b_score']:.2f}, "
        f"which is detectable unless all {len(found)} distances are allowed for. To settle that, raise --examples"
    )


def count_variants(manifest: ProbeManifest) -> int:
    return sum(curve.variant != BASE for curve in manifest.curves)


def _where(by_distance: pd.DataFrame, verdict: str) -> str:
    """Name the distances that differ on their own, in the direction of the verdict."""
    if verdict not in ("better", "worse") or len(by_distance) < 2:
        return ""
    tested, differing = by_distance["distance"].tolist(), by_distance.query("verdict == @verdict")["distance"].tolist()
    if not differing:
        return ", and no single distance shows it alone"
    if differing == tested:
        return ", and it shows at every distance"
    if len(differing) > 1 and differing == tested[-len(differing) :]:
        return f", and it shows from distance {differing[0]} on"
    others = f" and {len(differing) - _MOST_LISTED} more" if len(differing) > _MOST_LISTED else ""
    return f", and it shows at distance {', '.join(map(str, differing[:_MOST_LISTED]))}{others}"
