"""Which heads of a local model find the source, and whether its answers depend on them.

Heads are chosen by their attention to the source in rows that were answered rightly, as retrieval heads are by Wu et
al. (arXiv 2404.15574). Attention alone proves nothing, so they are then switched off, and so are as many random ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ..analysis.heads import strongest
from ..analysis.ladder import ALONE, DECOYS, Condition
from ..backends.local.model import LocalModel
from ..changes.heads_off import HeadsOff
from ..errors import UsageError
from ..folders.explanation import ABLATION, HEADS
from ..progress import Bars
from ..runtime.ranks import Ranks
from ..storage.columns import LABELS
from ..storage.folder import OutputFolder
from ..storage.json_files import short_hash
from ..storage.manifests import BASE, ProbeCurve, ProbeManifest
from ..storage.tables import as_csv
from .attention import attention_shares
from .loop import run_probe
from .plan import Curve
from .rows.layouts.layout import sourced_rows
from .rows.probe import seeded
from .store import Store
from .variants import Arm

CHOSEN_SHARE = 0.03  # of all heads
RANDOM_SETS = 5
CONTROLS = 8  # examples that are also asked without their source, under each set of heads
FEWEST_RIGHT = 8  # answers among decoys. With fewer, heads are switched off in the rows that have the source alone
Ladder = dict[Condition | None, Curve]  # the curves of one model, probe and context length


@dataclass(frozen=True)
class HeadSets:
    attention: pd.DataFrame  # a row for each condition and head
    heads: dict[str, str]  # by the name of each set, spelt as `heads_off` takes them
    condition: Condition  # under which they are switched off


def study_heads(store: Store, ranks: Ranks, bars: Bars) -> None:
    """Write the tables of attention and of ablation, for each ladder that is complete and has a right answer."""
    ladders: dict[tuple[Any, ...], Ladder] = {}
    for curve in store.curves:
        ladders.setdefault(curve.key[: len(LABELS)], {})[curve.arm.variant.condition] = curve
    all_sets = ranks.on_rank_0(lambda: [_choose_heads(ladder, store, bars) for ladder in ladders.values()])

    tables: dict[str, list[pd.DataFrame]] = {HEADS: [], ABLATION: []}
    for (key, ladder), sets in zip(ladders.items(), all_sets, strict=True):
        if sets:
            ablation = _switch_off(sets, ladder[sets.condition], store, ranks, bars)
            for name, table in {HEADS: sets.attention, ABLATION: ablation}.items():
                labels = pd.DataFrame(dict(zip(LABELS, key, strict=True)), index=table.index)
                tables[name].append(labels.join(table))

    def write() -> None:
        for name, parts in tables.items():
            store.folder.write(name, as_csv(pd.concat(parts, ignore_index=True)))

    if any(all_sets):
        ranks.on_rank_0(write)
    else:
        bars.say("No curve is complete and has a right answer, so no heads were chosen.")


def _choose_heads(ladder: Ladder, store: Store, bars: Bars) -> HeadSets | None:
    """Choose the heads that look most at the source in right answers, and as many at random for each control."""
    if not isinstance(ladder[ALONE].backend, LocalModel) or any(map(store.missing, ladder.values())):
        return None
    shares = attention_shares(list(ladder.values()), store.is_right, bars)
    if not shares["is_right"].any():
        return None
    every = strongest(shares[shares["is_right"]], "on_source", len(shares))
    count = max(round(CHOSEN_SHARE * len(every)), 1)
    sets, others = {"chosen": every[:count]}, sorted(every[count:])
    for number in range(1, RANDOM_SETS + 1) if others else ():
        sets[f"random {number}"] = seeded("heads", number).sample(others, count)

    attention = shares.groupby(["condition", "layer", "head"], sort=False)[["on_source", "on_decoys"]].mean()
    attention["chosen"] = attention.index.droplevel("condition").isin(sets["chosen"])
    spelt = {name: " ".join(f"{layer}.{head}" for layer, head in heads) for name, heads in sets.items()}
    right = sum(store.is_right(ladder[DECOYS], branch) for _, branch in sourced_rows(ladder[DECOYS].contexts))
    return HeadSets(attention.reset_index(), spelt, DECOYS if right >= FEWEST_RIGHT else ALONE)


def _switch_off(sets: HeadSets, curve: Curve, store: Store, ranks: Ranks, bars: Bars) -> pd.DataFrame:
    """Score the curve's very rows with each set of heads switched off, as a probe inside the explanation's folder."""
    base = curve.arm.variant
    without = [replace(base, name=name, changes=[*base.changes, HeadsOff(heads)]) for name, heads in sets.heads.items()]

    assert curve.arranged
    contexts = curve.arranged.with_controls_of(curve.examples[:CONTROLS]).contexts
    rows = sum(len(context.branches) for context in contexts)

    def same_rows(arms: Sequence[Arm], *_: Any) -> list[Curve]:
        arms[0].backend.check_rows(contexts)
        return [replace(curve, arm=arm, contexts=contexts, planned=planned_for(arm)) for arm in arms]

    def planned_for(arm: Arm) -> ProbeCurve:
        changes = {"condition": sets.condition.name} | arm.variant.identity_of_changes
        own = {"condition": None, "variant": arm.variant.name, "changes": changes, "rows": rows}
        return curve.planned.model_copy(update=own)

    name = ranks.on_rank_0(lambda: short_hash([curve.key, curve.planned.inputs_sha256, sets.heads]))
    folder = OutputFolder(store.folder.path / "heads" / name, ProbeManifest, kept=store.folder.kept)
    found = run_probe([curve.backend.source], [base, *without], folder, ranks, bars, same_rows)
    if found.failed:
        raise UsageError(f"with heads switched off, the probe is incomplete: {found.summary['error'].max()}")
    scores = found.summary.set_index("variant").rename({BASE: "none"}).rename(columns={"mean": "exact_match"})
    scores = scores.assign(n=curve.planned.examples)[["n", "exact_match", "ci_low", "ci_high"]]
    names = {"condition": sets.condition.name, "switched_off": scores.index, "heads": scores.index.map(sets.heads)}
    return pd.DataFrame(names).fillna({"heads": ""}).join(scores.reset_index(drop=True))
