"""The loop of a probe: plan its rows, score those that the folder lacks, and append their items."""

import contextlib
import functools
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..backends.backend import Backend, Score, Work
from ..backends.budget import Budget
from ..errors import Halted, UsageError, at_place
from ..folders.audit import AuditManifest
from ..folders.kind import open_manifest
from ..folders.scores import ProbeResults
from ..progress import Bars
from ..records.sample import Sample
from ..runtime.ranks import Ranks
from ..storage.folder import MANIFEST, OutputFolder
from ..storage.items import ITEMS
from ..storage.manifests import ProbeManifest
from ..text.counting import TokenCounter
from .costs import require_budget, tokens_to_send
from .plan import Curve, Missing, plan_curves, read_sample, say_notices
from .staleness import asks_servers_afresh, forget_stale_scores, rows_to_check
from .store import Store
from .variants import Arm, Variant, make_arms

Planner = Callable[[Sequence[Arm], list[int], Sample | None], Sequence[Curve]]  # as `plan_curves` is
Found = TypeVar("Found", bound=ProbeResults)
Batches = Generator[list[tuple[int, int, Score]], None, None]


def run_probe(
    models: Any,
    variants: Sequence[Variant],
    folder: OutputFolder[ProbeManifest],
    ranks: Ranks,
    bars: Bars,
    plan: Planner = plan_curves,
) -> ProbeResults:
    """Score each model under each variant, and write the tables and the report."""
    with score_missing_rows(models, variants, folder, ranks, bars, plan):
        return write_results(ProbeResults, folder, ranks)


@contextlib.contextmanager
def score_missing_rows(
    models: Any,
    variants: Sequence[Variant],
    folder: OutputFolder[Any],
    ranks: Ranks,
    bars: Bars,
    plan: Planner = plan_curves,
) -> Iterator[Store]:
    """Score what the folder lacks of each model under each variant. Rank 0 then keeps its lock until the block ends."""
    held, options = ranks.on_rank_0(folder.read), variants[0].row_options
    budget, rounds = Budget(options.budget), _rounds(options.examples, held.rounds)

    # Rows are planned before the folder is made and before any request, so that bad input costs nothing.
    arms = make_arms(models, variants, ranks, held, budget=None)
    band = held.band if options.audit is None else _audited_band(options.audit, [arm.backend for arm in arms])
    sample = read_sample(options, bars)
    curves = plan(arms, rounds, sample)
    say_notices(curves, bars)
    if not held.curves:
        require_budget(curves, tokens_to_send, budget)
    if not all(arm.backend.sees_weights for arm in arms):  # a server may answer on another route than the likely one
        answering = make_arms(models, variants, ranks, held, budget)
        if [type(arm.backend) for arm in answering] != [type(arm.backend) for arm in arms]:
            arms, curves = answering, plan(answering, rounds, sample)
    for arm in arms:
        arm.backend.budget = budget
        arm.backend.require_room()
    store = Store(folder, curves, plan(arms, held.rounds, sample) if len(rounds) > len(held.rounds) > 0 else [])

    with ranks.held_by_rank_0(folder.locked(bars.say)):
        ranks.on_rank_0(store.open)
        _follow_answers(curves, store, ranks)
        ranks.on_rank_0(lambda: require_budget(curves, functools.partial(_to_send, store), budget))
        forget_stale_scores(store, ranks, bars, uses_plugins=bool(options.plugin))
        _follow_answers(curves, store, ranks)
        ranks.on_rank_0(lambda: store.begin(rounds, band, options))
        for backend in {id(arm.backend.weights): arm.backend for arm in arms}.values():
            with backend.kept_loaded():
                for line in store.lines():
                    if line[0].backend.weights is backend.weights:
                        _score_line(line, store, ranks, bars)
        ranks.on_rank_0(store.end)
        yield store


def write_results(kind: type[Found], folder: OutputFolder[Any], ranks: Ranks) -> Found:
    """Work the tables out from the folder's items, and write them and the report."""
    return ranks.on_rank_0(lambda: kind.tabulate(folder.path, folder.manifest).publish(folder, [ITEMS]))


def _rounds(examples: int, held: list[int]) -> list[int]:
    """Raising `--examples` in a folder adds a round: more examples, beside rows that stay as they were scored."""
    if examples < sum(held):
        return [examples]
    return held if examples == sum(held) else [*held, examples - sum(held)]


def _audited_band(folder: str, backends: Sequence[Backend]) -> list[int]:
    path = Path(folder).expanduser()
    audit = open_manifest(path) if (path / MANIFEST).is_file() else None
    if not isinstance(audit, AuditManifest) or not audit.finished:
        raise UsageError(f"--audit {folder}: holds no finished audit. Give the --out of `distgen audit`.")
    for backend in backends:
        if TokenCounter(backend.tokens.tokenizer, backend.label).fingerprint() != audit.vocabulary_sha256:
            problem = f"it counted the tokens of {audit.tokenizer}, which are not those of {backend.label}"
            raise UsageError(f"--audit {folder}: {problem}. Audit the data with that model's tokenizer.")
    return list(audit.band)


def _follow_answers(curves: Sequence[Curve], store: Store, ranks: Ranks) -> None:
    for curve in filter(lambda curve: curve.is_adaptive, curves):
        curve.follow(ranks.on_rank_0(functools.partial(store.outcomes, curve)))


def _to_send(store: Store, curve: Curve) -> int:
    """Count a curve's tokens in a folder that holds scores. A server is asked some of those again, or all."""
    if curve.backend.sees_weights:
        return tokens_to_send(curve, store.missing(curve))
    if asks_servers_afresh(store):
        return tokens_to_send(curve)
    saved = sum(right is not None for right in store.outcomes(curve).values())
    checked = rows_to_check(saved) + curve.backend.trial_rows if saved else 0
    return tokens_to_send(curve, store.missing(curve)) + checked * curve.longest_row


def _score_line(curves: Sequence[Curve], store: Store, ranks: Ranks, bars: Bars) -> None:
    """Score the curves of one model under one variant."""
    backend, line, folder = curves[0].backend, curves[0].stored.line, store.folder
    missing = ranks.on_rank_0(lambda: [store.missing(curve) for curve in curves])
    if not any(missing):
        return  # and the weights are never loaded
    halted = {label: why for label, why in folder.manifest.halted.items() if label != line}
    with at_place(curves[0].arm.variant.place), contextlib.ExitStack() as stack:
        ranks.each(lambda: stack.enter_context(backend.opened()))
        ranks.on_rank_0(lambda: folder.note(**backend.facts(), halted=halted))
        try:
            # In an explanation, `far` demands most of a model, and so a check or a limit there holds for all the rest.
            for curve, work in sorted(zip(curves, missing, strict=True), key=lambda each: not each[0].has_controls):
                if work:
                    _score_curve(curve, work, store, ranks, bars)
        except Halted as halt:
            halted[line] = str(halt)
    ranks.on_rank_0(lambda: folder.note(halted=halted, sent_tokens=_with_sent(folder.manifest, line, backend)))


def _with_sent(manifest: ProbeManifest, line: str, backend: Backend) -> dict[str, int]:
    """Add what the back end has sent since it was last asked. Variants that only edit the rows share one."""
    sent, backend.sent_tokens = backend.sent_tokens, 0
    return manifest.sent_tokens | ({line: manifest.sent_tokens.get(line, 0) + sent} if sent else {})


def _score_curve(curve: Curve, work: Missing, store: Store, ranks: Ranks, bars: Bars) -> None:
    """Each rank takes a context in turn, and rank 0 saves the scores of all. A search then has more rows to score."""
    folder, label, started = store.folder, curve.stored.name, time.perf_counter()
    shown = ranks.on_rank_0(lambda: folder.manifest.short_name(curve.stored))
    done = sum(len(context.branches) for context in curve.contexts) - sum(len(indices) for _, indices in work)
    bars.show(shown, "scoring", done, curve.planned.rows)
    method = ranks.each(curve.prepare)[0]
    ranks.on_rank_0(lambda: folder.note(scoring=folder.manifest.scoring | {label: method}))

    while work:
        own = work if curve.backend.needs_all_ranks else work[ranks.rank :: ranks.size]
        own_work = [(curve.contexts[number], indices) for number, indices in own]
        with contextlib.closing(_batches(curve.backend, own_work)) as batches:
            while (saved := _save_next_batches(batches, curve, store, ranks)) is not None:
                done += saved
                bars.show(shown, "scoring", done, curve.planned.rows)
        planned = len(curve.contexts)
        _follow_answers([curve], store, ranks)
        work = curve.all_rows[planned:]
    seconds = time.perf_counter() - started
    ranks.on_rank_0(lambda: folder.note(seconds=round((folder.manifest.seconds or 0) + seconds, 1)))
    bars.drop(shown)
    bars.say(f"{shown}: {seconds:.0f} s, {method}")


def _batches(backend: Backend, work: Work) -> Batches:
    """Closing this stops a back end that has requests under way."""
    yield from backend.score(work)


def _save_next_batches(batches: Batches, curve: Curve, store: Store, ranks: Ranks) -> int | None:
    """A batch of each rank. Returns the number of scores, or None once all ranks have run out."""
    finished = [batch for batch in ranks.each(lambda: next(batches, None)) if batch is not None]
    distinct = finished[:1] if curve.backend.needs_all_ranks else finished
    scores = [score for batch in distinct for score in batch]
    ranks.on_rank_0(lambda: store.add(curve, scores))
    return len(scores) if finished else None
