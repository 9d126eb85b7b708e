"""Each variant of a probe against `base`, and each further model against the first, on the same examples."""

from collections.abc import Iterator, Sequence

import pandas as pd

from ..storage.manifests import BASE, ProbeCurve, ProbeManifest
from .comparison import comparison_table, level_verdicts
from .pairing import Paired, scored_curve, side_by_side
from .probes import items_of_curve


def baselines(manifest: ProbeManifest) -> Iterator[tuple[ProbeCurve, ProbeCurve]]:
    """Yield every curve that is compared with another, after that other one."""
    bases = [curve for curve in manifest.curves if curve.variant == BASE and not curve.condition]
    # A variant may change a label that has only one value.
    labels = [name for name in ("probe", "context_length") if len({curve.labels[name] for curve in bases}) > 1]
    for curve in manifest.curves:
        model = manifest.curves[0].model if curve.variant == BASE else curve.model
        for base in bases:
            if base is not curve and base.model == model and all(base.labels[n] == curve.labels[n] for n in labels):
                yield base, curve


def paired_curves(manifest: ProbeManifest, items: pd.DataFrame) -> list[tuple[ProbeCurve, ProbeCurve, Paired]]:
    """Give each baseline, the curve that is compared with it, and their items, where both are complete."""
    found = []
    for base, curve in baselines(manifest):
        a, b = (scored_curve(manifest, items, each) for each in (base, curve))
        if a and b:
            found.append((base, curve, side_by_side(a, b)))
    return found


def differences(manifest: ProbeManifest, paired: Sequence[tuple[ProbeCurve, ProbeCurve, Paired]]) -> pd.DataFrame:
    """Give the table of a comparison, with a `variant` and a `verdict`. Intervals allow for their number."""
    family = sum(curve.variant != BASE for _, curve in baselines(manifest))
    tables = []
    for _, curve, pair in paired:
        table = comparison_table([pair], family=family if curve.variant != BASE else 1)
        table.insert(2, "variant", curve.variant)
        tables.append(table.assign(verdict=level_verdicts(table)))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def changes_nothing(items: pd.DataFrame, base: ProbeCurve, curve: ProbeCurve) -> bool:
    """Whether every item has the very log-probability that it has in the baseline."""
    a, b = (
        items_of_curve(items, each).set_index(["distance", "example"])["logprob"].sort_index() for each in (base, curve)
    )
    return bool(a.notna().any() and a.equals(b))
