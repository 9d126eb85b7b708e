"""The loop of a probe: plan its rows, score those that the folder lacks, and append their items."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..backends.backend import Backend, Halted, Score, Work
from ..errors import UsageError, at_place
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
from .plan import Curve, plan_curves, read_sample
from .staleness import forget_stale_scores
from .store import Missing, Store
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
    held = ranks.on_rank_0(folder.read)
    settings, arms = variants[0].row_options, make_arms(models, variants, ranks, held)
    band = held.band if settings.audit is None else _audited_band(settings.audit, [arm.backend for arm in arms])

    # Rows are planned before the folder is made, so that bad input leaves nothing behind.
    rounds, sample = _rounds(settings.examples, held.rounds), read_sample(settings, bars)
    smaller = plan(arms, held.rounds, sample) if len(rounds) > len(held.rounds) > 0 else []
    store = Store(folder, plan(arms, rounds, sample), smaller)
    for arm in arms:
        arm.backend.require_room()

    with ranks.held_by_rank_0(folder.locked(bars.say)):
        ranks.on_rank_0(store.open)
        uses_plugins = bool(settings.plugin)
        forget_stale_scores(store, ranks, bars, uses_plugins=uses_plugins)
        ranks.on_rank_0(lambda: store.begin(rounds, band, save_inputs=settings.save_inputs, uses_plugins=uses_plugins))
        for backend in {id(arm.backend.weights): arm.backend for arm in arms}.values():
            with backend.kept_loaded():
                for curves in store.lines():
                    if curves[0].backend.weights is backend.weights:
                        _score_line(curves, store, ranks, bars)
        ranks.on_rank_0(store.rewrite)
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
            for curve, work in zip(curves, missing, strict=True):
                if work:
                    _score_curve(curve, work, store, ranks, bars)
        except Halted as halt:
            halted[line] = str(halt)
            ranks.on_rank_0(lambda: folder.note(halted=halted))


def _score_curve(curve: Curve, work: Missing, store: Store, ranks: Ranks, bars: Bars) -> None:
    """Each rank takes a context in turn, and rank 0 saves the scores of all."""
    folder, label, started = store.folder, curve.stored.name, time.perf_counter()
    total = curve.planned.rows
    done = total - sum(len(indices) for _, indices in work)
    bars.show(label, "scoring", done, total)
    method = ranks.each(lambda: curve.backend.prepare(curve.farthest_context))[0]
    ranks.on_rank_0(lambda: folder.note(scoring=folder.manifest.scoring | {label: method}))

    own = work if curve.backend.needs_all_ranks else work[ranks.rank :: ranks.size]
    own_work = [(curve.contexts[number], indices) for number, indices in own]
    with contextlib.closing(_batches(curve.backend, own_work)) as batches:
        while (saved := _save_next_batches(batches, curve, store, ranks)) is not None:
            done += saved
            bars.show(label, "scoring", done, total)
    seconds = time.perf_counter() - started
    ranks.on_rank_0(lambda: folder.note(seconds=round((folder.manifest.seconds or 0) + seconds, 1)))
    bars.drop(label)
    bars.say(f"{label}: {seconds:.0f} s, {method}")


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
