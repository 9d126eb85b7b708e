"""A probe's output folder: which curves it holds, and their items, which are saved as they finish."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..analysis.ladder import ALONE_FAR
from ..analysis.probes import SCORED
from ..backends.backend import Backend, Score
from ..errors import Damaged, UsageError
from ..storage.bands import band_points
from ..storage.contexts import CONTEXTS, StoredContext, context_lines
from ..storage.folder import OutputFolder
from ..storage.items import ITEMS, Item, append_items, holds_only_items, read_items, write_items
from ..storage.json_files import differences
from ..storage.keeping import set_aside
from ..storage.manifests import BASE, ProbeCurve, line_of
from ..storage.migrate import migrate_item
from ..text.rows import Branch, Context
from .diagnosis import diagnose, token_f1
from .plan import Curve, Missing, Outcomes
from .rows.options import ProbeOptions

Key = tuple[Any, ...]  # an item's curve's key, its point and its example


class Store:
    """The items of one command's curves. Only rank 0 opens it."""

    def __init__(self, folder: OutputFolder[Any], curves: Sequence[Curve], smaller: Sequence[Curve] = ()) -> None:
        """`smaller` are the same curves with as many examples as the folder holds, if that is fewer."""
        self.folder, self.curves, self._smaller = folder, curves, smaller
        self._path = folder.path / ITEMS
        self._items: dict[Key, Item] = {}  # without their inputs, which the curves can give again
        self._backends = list(dict.fromkeys(curve.arm.unchanged for curve in curves))
        self._was_changed = False  # the file of items, since it got its checksum
        self._contexts_written = 0

    def open(self) -> None:
        """Read what an earlier command scored. The caller holds the folder's lock.

        More models, probes and context lengths may join a folder. Those that it has scores of must stay as they are.
        """
        held = self.folder.manifest
        self._items = {
            (*map(item.get, held.label_names), item.get("length") or item["distance"], item["example"]): item
            for item in map(migrate_item, read_items(self._path))
        }
        self._was_changed = ITEMS in held.checksums and not self.folder.is_intact(ITEMS)
        binding = held.curves
        if self._path.exists() and not self._was_changed:
            binding = self._forget_unscored(binding)
        _keep_stored_names(self._backends, [curve for curve in binding if curve.variant == BASE])
        self._refuse_changes(binding)
        counts = Counter(key[:-2] for key in self._items)
        if self._was_changed and all(counts[curve.key] >= curve.rows for curve in binding):  # so not just cut
            raise Damaged(self._path, "Delete it, and the same command scores every row again.")

    def forget(self, is_stale: Callable[[Item], bool]) -> Path | None:
        """Drop the stale items, which must happen before `begin`.

        If any was stale, return where the folder is kept as it was.
        """
        if not any(map(is_stale, self._items.values())):
            return None
        self._items = {key: item for key, item in self._items.items() if not is_stale(item)}
        return self.folder.keep_copy([ITEMS, CONTEXTS])

    def begin(self, rounds: list[int], band: list[int] | None, options: ProbeOptions) -> None:
        """Record this command, and put the items that still count in order."""
        held = self.folder.manifest
        if self._was_changed or not holds_only_items(self._path):
            set_aside(self._path)
        self.folder.begin(
            name=", ".join(backend.label for backend in self._backends),
            curves=[curve.stored for curve in self.curves],
            axis="distance" if self.curves[0].contexts[0].branches[0].length is None else "length",
            rounds=rounds,
            band=band,
            seconds=held.seconds if self._items else 0.0,
            price=options.price,
            sent_tokens=held.sent_tokens if self._items else {},
            save_inputs=options.save_inputs or held.save_inputs,
            uses_plugins=bool(options.plugin) or held.uses_plugins,
        )
        self._rewrite()
        scored = set(map(line_of_item, self._items.values()))
        self.folder.note(
            outdated_models=[],
            max_drop=None,
            fail_under=None,
            penalized=[model for model in held.penalized if model in scored],
            refused_parameters={model: names for model, names in held.refused_parameters.items() if model in scored},
        )
        self._write_contexts()

    def end(self) -> None:
        """Put the items in order, and save the text of any contexts that a search has added."""
        self._rewrite()
        if self._contexts_written != sum(len(curve.contexts) for curve in self.curves):
            self._write_contexts()

    def lines(self) -> list[list[Curve]]:
        """Group the curves by their model and variant."""
        return [list(curves) for _, curves in itertools.groupby(self.curves, lambda curve: curve.stored.line)]

    def scored(self, curve: Curve, branch: Branch) -> Item | None:
        item = self._items.get(_key(curve, branch))
        return item if item and item["status"] in SCORED else None

    def is_right(self, curve: Curve, branch: Branch) -> bool:
        return bool((self.scored(curve, branch) or {}).get("exact_match"))

    def outcomes(self, curve: Curve) -> Outcomes:
        own, items = curve.key, self._items.items()
        return {key[-2:]: item["exact_match"] for key, item in items if key[:-2] == own}

    def missing(self, curve: Curve) -> Missing:
        """Errors are tried again."""
        found = []
        for context in curve.contexts:
            rows = enumerate(context.branches)
            if lacking := [index for index, branch in rows if not self.scored(curve, branch) and curve.wants(branch)]:
                found.append((context.number, lacking))
        return found

    def add(self, curve: Curve, scores: Iterable[tuple[int, int, Score]]) -> None:
        self._note_sampling(curve.backend, curve.stored.line)
        lines = []
        for number, index, score in scores:
            context = curve.contexts[number]
            branch = context.branches[index]
            labels = curve.labels | {"distance": branch.distance, "example": branch.example}
            labels |= {"context_id": number, "control": branch.distance is None}
            item = self._items[_key(curve, branch)] = labels | score.fields()
            if score.prediction is not None and not score.exact_match:
                item |= diagnose(score.prediction, context, branch, curve.backend.tokens)
            lines.append(self._stored_item(curve, context, branch))
        append_items(self._path, lines)

    def _write_contexts(self) -> None:
        distinct = {curve.planned.inputs_sha256: curve for curve in self.curves}.values()
        texts = (_as_text(curve, context) for curve in distinct for context in curve.contexts)
        self.folder.write(CONTEXTS, context_lines(texts))
        self._contexts_written = sum(len(curve.contexts) for curve in self.curves)

    def _rewrite(self) -> None:
        """Put the file in order, with each item once and no line cut short."""
        write_items(self._path, self._stored_items())

    def _note_sampling(self, backend: Backend, line: str) -> None:
        """Record how a server's decoding may differ from the greedy one, before any score that it bears on."""
        held = self.folder.manifest
        if (refused := backend.refused_parameters()) and refused != held.refused_parameters.get(line):
            self.folder.note(refused_parameters=held.refused_parameters | {line: refused})
        if backend.may_penalize_repeats() and line not in held.penalized:
            self.folder.note(penalized=[*held.penalized, line])

    def _forget_unscored(self, curves: list[ProbeCurve]) -> list[ProbeCurve]:
        """A curve without a single score holds nothing worth keeping, so its settings may be mended or dropped."""
        scored = {key[:-2] for key, item in self._items.items() if item["status"] in SCORED}
        self._items = {key: item for key, item in self._items.items() if key[:-2] in scored}
        return [curve for curve in curves if curve.key in scored]

    def _stored_items(self) -> Iterator[Item]:
        for curve in self.curves:
            for context in curve.contexts:
                scored = (branch for branch in context.branches if _key(curve, branch) in self._items)
                yield from (self._stored_item(curve, context, branch) for branch in scored)

    def _stored_item(self, curve: Curve, context: Context, branch: Branch) -> Item:
        inputs = context.inputs(branch) if self.folder.manifest.save_inputs else {}
        known: Item = {"context_id": context.number, "answer": curve.backend.tokens.answer_text(branch.answer)}
        known["slot"] = branch.slot
        if branch.distance in curve.planned.exposed:
            known["exposed"] = True
        if context.block is not None:
            known["block"] = context.block
        known |= curve.about(branch)
        item = self._items[_key(curve, branch)]
        if branch.is_free_text and branch.distance is not None and item.get("prediction") is not None:
            answers = map(curve.backend.tokens.answer_text, (branch.answer, *branch.other_answers))
            known["f1"] = 1.0 if item["exact_match"] else token_f1(item["prediction"], answers)
        return item | known | inputs

    def _refuse_changes(self, kept: list[ProbeCurve]) -> None:
        wanted, smaller = ({curve.key: curve.stored for curve in each} for each in (self.curves, self._smaller))
        for old in kept:
            holds = f"{self.folder.path} holds {old.probe} of {old.line} at context length {old.context_length}"
            if (new := wanted.get(old.key)) is None:
                raise UsageError(f"{holds}, which this command lacks. Add it, or choose another --out.")
            if new.filler_sha256 and old.filler == new.filler and old.filler_sha256 != new.filler_sha256:
                problem = f"the text of {new.filler} has changed since, or an earlier release cut it into other rows"
                raise UsageError(f"{holds} with other settings ({problem}). Choose another --out.")
            if old.condition == ALONE_FAR.name:  # which may hold only half of its rows. `far` has the same settings
                continue
            grown_from = smaller.get(old.key, new).model_copy(update={"distances": new.distances})
            if _differences(old, new) and (gaps := _differences(old, grown_from)):
                raise UsageError(
                    f"{holds} with other settings ({gaps[0]}). Choose another --out.{_to_continue(old, new)}"
                )


def line_of_item(item: Item) -> str:
    return line_of(item["model"], item.get("variant", BASE))


def _as_text(curve: Curve, context: Context) -> StoredContext:
    tokens = curve.backend.tokens
    spans = [] if context.is_compacted else context.spans
    edges = sorted({0, *itertools.chain(*spans), *(branch.cut for branch in context.branches)})
    pieces = [(start, tokens.piece_text(context.ids[start:end])) for start, end in itertools.pairwise(edges)]
    rows = [
        {"distance": each.distance, "example": each.example, "cut": each.cut, "query": tokens.piece_text(each.query)}
        for each in context.branches
    ]
    key = {"inputs_sha256": curve.planned.inputs_sha256, "context_id": context.number}
    return key | {"pieces": pieces, "spans": spans, "rows": rows}


def _keep_stored_names(backends: Sequence[Backend], kept: list[ProbeCurve]) -> None:
    """Models of one name are numbered. One that the folder knows keeps its label there, and the others avoid it."""
    new = list(backends)
    for label, curve in {curve.model: curve for curve in kept}.items():
        namesakes = [each for each in new if _unnumbered(each.label) == _unnumbered(label)]
        if same := [each for each in namesakes if each.identity.items() <= curve.model_dump().items()]:
            known = next((each for each in same if each.label == label), same[0])
            known.label = label
            new.remove(known)
    for backend in new:
        taken, number = {other.label for other in backends if other is not backend}, 1
        while backend.label in taken:
            number += 1
            backend.label = f"{_unnumbered(backend.label)} ({number})"


def _unnumbered(label: str) -> str:
    return re.sub(r" \(\d+\)$", "", label)


def _to_continue(old: ProbeCurve, new: ProbeCurve) -> str:
    """Name the flags that give the folder's rows, if only their distances or their controls may differ."""
    of_the_grid = {"distances", "rows", "inputs_sha256", "exposed", "choices", "moves_with_distance"}
    controls = old.rows - old.examples * len(band_points(old.distances))
    is_plain = not (old.condition or old.searched) and (old.distances, old.rows) != (new.distances, new.rows)
    if not is_plain or old.model_dump(exclude=of_the_grid) != new.model_dump(exclude=of_the_grid):
        return ""
    return f" To continue it, give it as --out, with --distances {old.distances} --controls {controls}."


def _differences(old: ProbeCurve, new: ProbeCurve) -> list[str]:
    """Leave out what follows from the rows."""
    following = {"moves_with_distance", "plain_rendering", "rows"}
    return differences(*(curve.model_dump(exclude=following) for curve in (old, new)))


def _key(curve: Curve, branch: Branch) -> Key:
    return *curve.key, *branch.key
