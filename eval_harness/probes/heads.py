"""Which heads of a local model find the source, and whether its answers depend on them.

Heads are chosen by their attention to the source in rows that were answered rightly, as retrieval heads are by Wu et
al. (arXiv 2404.15574). Attention alone proves nothing, so they are then switched off, and so are as many random ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from distgen_hf.training.stock_attention import with_heads_off

from ..backends.heads import answer_attention
from ..backends.local import LocalModel
from ..errors import UsageError
from ..metrics.heads import Head, by_head, strongest
from ..metrics.ladder import ALONE, DECOYS, FAR
from ..metrics.scores import totals
from ..progress import Bars
from ..storage.columns import LABELS
from ..text.rows import Branch, Context
from .layouts.arrangement import sourced_rows
from .plan import Curve
from .probe import seeded
from .store import Store

EXAMPLES = 16  # whose attention is read under each condition
CHOSEN_SHARE = 0.03  # of all heads
RANDOM_SETS = 5
FEWEST_RIGHT = 8  # answers among decoys. With fewer, heads are switched off in the rows that have the source alone


def study_heads(store: Store, bars: Bars) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the tables of attention and of ablation, for each curve that is complete and has a right answer."""
    ladders: dict[tuple[Any, ...], dict[str, Curve]] = {}
    for curve in store.curves:
        ladders.setdefault(curve.key[: len(LABELS)], {})[str(curve.settings.condition)] = curve
    tables: tuple[list[pd.DataFrame], list[pd.DataFrame]] = [], []
    for key, curves in ladders.items():
        backend = curves[ALONE.name].backend
        if not isinstance(backend, LocalModel) or any(map(store.missing, curves.values())):
            continue
        if backend.needs_all_ranks:
            raise UsageError("--heads needs the model in one process. Repeat the command without a launcher.")
        with backend.opened():
            method = backend.prepare(curves[FAR.name].farthest_context)
            if not (backend.way and backend.way.scorer):
                raise UsageError(
                    f"--heads reads plain passes, but {backend.label} is scored by {method}. Leave it out."
                )
            found = _study_ladder(backend, curves, store, bars)
        for collected, table in zip(tables, found, strict=False):
            collected.append(pd.DataFrame(dict(zip(LABELS, key, strict=True)), index=table.index).join(table))
    attention, ablation = (pd.concat(each, ignore_index=True) if each else pd.DataFrame() for each in tables)
    return attention, ablation


def _study_ladder(backend: LocalModel, curves: Mapping[str, Curve], store: Store, bars: Bars) -> list[pd.DataFrame]:
    rows: list[pd.DataFrame] = []
    for done, curve in enumerate(curves.values()):
        bars.show(backend.label, "reading attention", done, len(curves))
        rows += _attention_by_row(backend, curve, store)
    shares = pd.concat(rows, ignore_index=True)
    if not shares["is_right"].any():
        return []
    every = strongest(shares[shares["is_right"]], "on_source", len(shares))
    count = max(round(CHOSEN_SHARE * len(every)), 1)
    chosen, others = every[:count], sorted(every[count:])
    attention = shares.groupby(["condition", "layer", "head"], sort=False)[["on_source", "on_decoys"]].mean()
    attention = attention.assign(chosen=attention.index.droplevel("condition").isin(chosen)).reset_index()

    among_decoys = curves[DECOYS.name]
    right = sum(_is_right(store, among_decoys, branch) for _, branch in sourced_rows(among_decoys.contexts))
    curve = among_decoys if right >= FEWEST_RIGHT else curves[ALONE.name]
    sets: dict[str, list[Head]] = {"none": [], "chosen": chosen}
    for number in range(1, RANDOM_SETS + 1) if others else ():
        sets[f"random {number}"] = seeded("heads", number).sample(others, count)
    ablation: list[dict[str, Any]] = []
    for name, heads in sets.items():
        bars.show(backend.label, "switching heads off", len(ablation), len(sets))
        spelt = " ".join(f"{layer}.{head}" for layer, head in heads)
        facts = {"condition": curve.settings.condition, "switched_off": name, "heads": spelt}
        ablation.append(facts | _score_without(backend, curve, heads))
    bars.drop(backend.label)
    return [attention, pd.DataFrame(ablation)]


def _is_right(store: Store, curve: Curve, branch: Branch) -> bool:
    return bool((store.scored(curve, branch) or {}).get("exact_match"))


def _attention_by_row(backend: LocalModel, curve: Curve, store: Store) -> Iterator[pd.DataFrame]:
    examples = curve.examples[:EXAMPLES]
    for context in curve.contexts:
        wanted = [branch for branch in context.branches if branch.source_span and branch.example in examples]
        for branch, layers, weights in answer_attention(backend.model, context, wanted):
            on_source, on_decoys = _on_source_and_decoys(weights, context, branch)
            table = by_head(on_source=on_source, on_decoys=on_decoys)
            table["layer"] = np.take(layers, table["layer"])
            yield table.assign(condition=curve.settings.condition, is_right=_is_right(store, curve, branch))


def _on_source_and_decoys(weights: np.ndarray, context: Context, branch: Branch) -> tuple[np.ndarray, np.ndarray]:
    on_facts = {span: weights[..., slice(*span)].sum(axis=-1) for span in context.spans[: context.visible(branch)]}
    assert branch.source_span
    on_source = on_facts.pop(branch.source_span)
    return on_source, sum(on_facts.values(), np.zeros_like(on_source))


def _score_without(backend: LocalModel, curve: Curve, heads: Sequence[Head]) -> dict[str, Any]:
    work = [(each, [i for i, branch in enumerate(each.branches) if branch.source_span]) for each in curve.contexts]
    items = []
    with with_heads_off(heads):
        backend.prepare(curve.farthest_context)  # which also forgets any prefill that other heads made
        for batch in backend.score([(context, indices) for context, indices in work if indices]):
            for number, index, score in batch:
                context = curve.contexts[number]
                example = context.branches[index].example
                cluster = curve.about_examples.get(example, {}).get("group", context.block)
                items.append(score.fields() | {"context_id": cluster})
    found = totals(pd.DataFrame(items))
    return {key: found[key] for key in ("n", "exact_match", "ci_low", "ci_high")}
