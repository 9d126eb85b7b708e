"""Telling apart the reasons why a model misses: the task, competition, the context's length, and the distance.

An explanation is a probe with one variant for each condition. With `--heads` a second probe follows, with one variant
for each set of heads that is switched off. Heads are chosen by their attention to the source in right answers, as
retrieval heads are by Wu et al. (arXiv 2404.15574). Attention alone proves nothing, so random sets are the control.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ..analysis.heads import strongest
from ..analysis.ladder import ALONE, CONDITIONS, DECOYS, FAR, Condition
from ..backends.local.model import LocalModel
from ..changes.heads_off import HeadsOff
from ..errors import UsageError
from ..flags import flag
from ..folders.explanation import ABLATION, HEADS, Explanation, ExplanationManifest, Invocation
from ..probing.attention import attention_shares
from ..probing.loop import publish, run_probe, scored
from ..probing.plan import Curve
from ..probing.rows.layouts.layout import sourced_rows
from ..probing.rows.probe import seeded
from ..probing.rows.wording import find_probes
from ..probing.store import Store
from ..probing.variants import Variant, parse_variants
from ..progress import Bars, progress_bars
from ..runtime.ranks import Ranks
from ..storage.atomic import StrPath
from ..storage.columns import LABELS
from ..storage.folder import OutputFolder, output_folder
from ..storage.json_files import short_hash
from ..storage.manifests import BASE, ProbeManifest
from ..storage.tables import as_csv
from ..studies.plugins import load_plugins

CHOSEN_SHARE = 0.03  # of all heads
RANDOM_SETS = 5
FEWEST_RIGHT = 8  # answers among decoys. With fewer, heads are switched off in the rows that have the source alone
# The conditions vary these, so each may only be given as its default.
_OF_THE_CONDITIONS = {"layout": "block", "anchor": "query", "isolated": False, "audit": None}
_NOT_REPEATED = ("probe", "context_length", "distances", "examples", "save_inputs")  # in the command to run next
Ladder = dict[Condition | None, Curve]  # the curves of one model, probe and context length


@dataclass(frozen=True)
class HeadSets:
    attention: pd.DataFrame  # a row for each condition and head
    heads: dict[str, str]  # by the name of each set, spelt as `heads_off` takes them
    condition: Condition  # under which they are switched off


def explain(
    models: Any, *, heads: bool = False, out: StrPath | None = None, progress: bool = True, **options: Any
) -> Explanation:
    """Ask the same examples under conditions that each make one change, and measure what each change loses.

    Args:
        models: As in `probe`.
        heads: Whether to also find the heads of a local model that attend to the source, and switch them off.
        out: Where to save items as they finish, and then the tables and the report. The same call continues there.
            By default nothing is written.
        progress: Whether to show progress on standard error.
        options: As in `probe`. Of several `distances` the first is near, and the others are far. One alone is far.
    """
    load_plugins(options.get("plugin") or ())
    variants = explanation_variants(options, heads=heads)
    ranks = Ranks()
    with (
        progress_bars(progress and ranks.is_rank_0) as bars,
        output_folder(out, ExplanationManifest) as folder,
        scored(models, variants, folder, ranks, bars) as store,
    ):
        ranks.on_rank_0(lambda: _record_invocations(store, options))
        if heads:
            _study_heads(store, ranks, bars)
        explanation: Explanation = publish(folder, ranks)
        return explanation


def explanation_variants(options: Mapping[str, Any], *, heads: bool) -> list[Variant]:
    """Give the probe's settings under each condition."""
    (base,) = parse_variants(options)
    settings = base.rows
    if fixed := [key for key, default in _OF_THE_CONDITIONS.items() if getattr(settings, key) != default]:
        raise UsageError(f"{flag(fixed[0])} does not apply to explain, whose conditions set the rows. Remove it.")
    if settings.decoys == 0:
        raise UsageError("--decoys 0 would leave no competition to measure. Give at least 1.")
    if heads and options.get("endpoint"):
        raise UsageError("--heads looks inside a model, which a server does not allow. Remove it, or --endpoint.")
    return [replace(base, condition=condition) for condition in CONDITIONS]


def _record_invocations(store: Store, options: Mapping[str, Any]) -> None:
    """Only a name can be repeated on a command line, and not a model or a tokenizer in memory."""
    flags = []
    for key, given in options.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if key not in _NOT_REPEATED and value is not None and value is not False:
                flags += [flag(key)] if value is True else [flag(key), str(getattr(value, "name_or_path", value))]
    invocations, settings = {}, store.curves[0].arm.variant.rows
    for backend, variant in ((curve.backend, curve.arm.variant) for curve in store.curves):
        source = backend.source if isinstance(backend.source, str) else "MODEL"
        # Tuning is measured only on generated rows, and starts from a whole model.
        is_whole = isinstance(backend, LocalModel) and not backend.has_adapter and not variant.changes
        can_be_tuned = is_whole and not settings.of_records
        invocations[backend.label] = Invocation(source=source, flags=flags, can_be_tuned=can_be_tuned)
    names = [kind.name for kind in find_probes(settings.probe)]
    store.folder.note(invocations=invocations, probe_files=dict(zip(names, settings.probe, strict=True)))


def _study_heads(store: Store, ranks: Ranks, bars: Bars) -> None:
    """Write the tables of attention and of ablation, for each ladder that is complete and has a right answer."""
    ladders: dict[tuple[Any, ...], Ladder] = {}
    for curve in store.curves:
        ladders.setdefault(curve.key[: len(LABELS)], {})[curve.arm.variant.condition] = curve
    all_sets = ranks.on_rank_0(lambda: [_choose_heads(ladder, store, bars) for ladder in ladders.values()])

    tables: dict[str, list[pd.DataFrame]] = {HEADS: [], ABLATION: []}
    for (key, ladder), sets in zip(ladders.items(), all_sets, strict=True):
        if sets:
            ablation = _switch_off(sets, ladder, store, ranks, bars)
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


def _switch_off(sets: HeadSets, ladder: Ladder, store: Store, ranks: Ranks, bars: Bars) -> pd.DataFrame:
    """Probe the model with each set of heads switched off, in a folder inside the explanation's."""
    curve, folder = ladder[sets.condition], store.folder
    variant, record = curve.arm.variant, curve.settings
    own = {"context_length": [record.context_length], "distances": [record.distances, ladder[FAR].settings.distances]}
    if not variant.rows.of_records:
        own["probe"] = [ranks.on_rank_0(lambda: folder.manifest.probe_files[record.probe])]
    base = replace(variant, rows=variant.rows.model_copy(update=own))
    without = [replace(base, name=name, changes=[*base.changes, HeadsOff(heads)]) for name, heads in sets.heads.items()]

    path = ranks.on_rank_0(lambda: folder.path / "heads" / short_hash([curve.key, sets.heads]))
    inner = OutputFolder(path, ProbeManifest, kept=folder.kept)
    found = run_probe([curve.backend.source], [base, *without], inner, ranks, bars)
    scores = found.results.set_index("variant")[["n", "exact_match", "ci_low", "ci_high"]].rename({BASE: "none"})
    names = {"condition": sets.condition.name, "switched_off": scores.index, "heads": scores.index.map(sets.heads)}
    return pd.DataFrame(names).fillna({"heads": ""}).join(scores.reset_index(drop=True))
