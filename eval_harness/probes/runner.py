"""Running a probe: plan it, score what is missing, and publish the tables."""

import contextlib
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..backends.backend import Backend, Halted, Score, Work
from ..backends.choice import make_backends
from ..errors import UsageError
from ..progress import Bars
from ..report.page import publish_results
from ..results import Results
from ..runtime.ranks import Ranks
from ..storage.folder import MANIFEST, OutputFolder
from ..storage.items import ITEMS
from ..storage.records import read_record
from ..text.counting import TokenCounter
from .options import parse_options
from .plan import Curve, plan_curves
from .rounds import rounds_for
from .staleness import forget_stale_scores
from .store import Missing, Store

Batches = Generator[list[tuple[int, int, Score]], None, None]


def run_probe(models: Any, options: Mapping[str, Any], folder: OutputFolder, ranks: Ranks, bars: Bars) -> Results:
    """The arguments are those of `eval_harness.probe`."""
    held = ranks.by_leader(folder.read_manifest)
    settings = parse_options({**options, "layout": options.get("layout") or _stored_layout(held)})
    backends = make_backends(models, options, ranks, held)
    facts = {} if settings.audit is None else {"band": _audited_band(settings.audit, backends)}
    # Rows are planned before the folder is made. `open` checks it again, under its lock.
    held_rounds, rounds = rounds_for(settings.examples, held)
    smaller = plan_curves(backends, settings, held_rounds, bars) if held_rounds not in ([], rounds) else []
    store = Store(folder, plan_curves(backends, settings, rounds, bars), smaller)
    with ranks.on_leader(folder.locked(bars.say)):
        ranks.by_leader(store.open)
        ranks.by_leader(lambda: forget_stale_scores(store, bars))
        ranks.by_leader(lambda: store.begin(facts | {"rounds": rounds}, save_inputs=settings.save_inputs))
        for backend in backends:
            _score_model(backend, store, ranks, bars)
        ranks.by_leader(store.rewrite)
        return ranks.by_leader(lambda: publish_results(folder, files=[ITEMS]))


def _stored_layout(manifest: Mapping[str, Any]) -> str | None:
    """A folder continues with the layout that it has."""
    return next((curve["layout"] for curve in manifest.get("curves", [])), None)


def _audited_band(folder: str, backends: Sequence[Backend]) -> list[int]:
    path = Path(folder).expanduser() / MANIFEST
    manifest = read_record(path) if path.is_file() else {}
    if manifest.get("kind") != "audit" or "band" not in manifest:
        raise UsageError(f"--audit {folder}: holds no finished audit. Give the --out of `distgen audit`.")
    for backend in backends:
        if TokenCounter(backend.tokens.tokenizer, backend.label).fingerprint() != manifest["vocabulary_sha256"]:
            problem = f"it counted the tokens of {manifest['tokenizer']}, which are not those of {backend.label}"
            raise UsageError(f"--audit {folder}: {problem}. Audit the data with that model's tokenizer.")
    return manifest["band"]


def _score_model(backend: Backend, store: Store, ranks: Ranks, bars: Bars) -> None:
    curves, folder = [curve for curve in store.curves if curve.backend is backend], store.folder
    missing = ranks.by_leader(lambda: [store.missing(curve) for curve in curves])
    if not any(missing):
        return  # and the weights are never loaded
    halted = {label: why for label, why in folder.manifest.get("halted", {}).items() if label != backend.label}
    with contextlib.ExitStack() as stack:
        ranks.each(lambda: stack.enter_context(backend.opened()))
        ranks.by_leader(lambda: folder.note(backend.facts() | {"halted": halted}))
        try:
            for curve, work in zip(curves, missing, strict=True):
                if work:
                    _score_curve(curve, work, store, ranks, bars)
        except Halted as halt:
            halted[backend.label] = str(halt)
            ranks.by_leader(lambda: folder.note({"halted": halted}))


def _score_curve(curve: Curve, work: Missing, store: Store, ranks: Ranks, bars: Bars) -> None:
    """Each rank takes a context in turn, and the leader saves the scores of all."""
    folder, label, started = store.folder, "{} {} {}".format(*curve.key), time.perf_counter()
    total = curve.settings["rows"]
    done = total - sum(len(indices) for _, indices in work)
    bars.show(label, "scoring", done, total)
    method = ranks.each(lambda: curve.backend.prepare(curve.contexts[0]))[0]
    ranks.by_leader(lambda: folder.note({"scoring": folder.manifest["scoring"] | {label: method}}))
    if refused := curve.backend.refused_parameters():
        so_far = folder.manifest.get("refused_parameters", {})
        folder.note({"refused_parameters": so_far | {curve.backend.label: refused}})

    own_work = [(curve.contexts[number], indices) for number, indices in work[ranks.rank :: ranks.size]]
    with contextlib.closing(_batches(curve.backend, own_work)) as batches:
        while (saved := _save_next_batches(batches, curve, store, ranks)) is not None:
            done += saved
            bars.show(label, "scoring", done, total)
    seconds = time.perf_counter() - started
    ranks.by_leader(lambda: folder.note({"seconds": round(folder.manifest["seconds"] + seconds, 1)}))
    bars.drop(label)
    bars.say(f"{label}: {seconds:.0f} s, {method}")


def _batches(backend: Backend, work: Work) -> Batches:
    """Closing this stops a back end that has requests under way."""
    yield from backend.score(work)


def _save_next_batches(batches: Batches, curve: Curve, store: Store, ranks: Ranks) -> int | None:
    """A batch of each rank. Returns the number of scores, or None once all ranks have run out."""
    finished = [batch for batch in ranks.each(lambda: next(batches, None)) if batch is not None]
    scores = [score for batch in finished for score in batch]
    ranks.by_leader(lambda: store.add(curve, scores))
    return len(scores) if finished else None
