"""Showing where a trained model's heads look when it answers."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from distgen_hf.hub.cards import history
from distgen_hf.model.modeling_distgen import DistGenLanguageModel
from distgen_hf.model.options import OptionError

from ..errors import UsageError, as_usage_error
from ..folders.inspection import Inspection, InspectionManifest, draw_maps
from ..progress import progress_bars
from ..runtime.ranks import Ranks
from ..storage.atomic import StrPath
from ..storage.folder import OutputFolder, output_folder
from ..storage.manifests import RunRecord
from ..studies.attention import Inspector
from ..studies.retest import describe_test, open_test, without_recipe
from ..studies.saved import fingerprint
from ..studies.schema import Run, RunSettings
from ..studies.settings import Overrides, Setting, flatten, parse_overrides
from ..studies.tasks.symbols import resolve_sources

EXAMPLES, GRID_POINTS = 32, 32  # by default


def inspect_model(
    model: StrPath | DistGenLanguageModel,
    overrides: Overrides | None = None,
    *,
    seen: int | None = None,
    unseen: int | None = None,
    out: StrPath | None = None,
    progress: bool = True,
) -> Inspection:
    """Measure each head's attention on the source token that the answer needs, at each distance.

    Args:
        model: As in `evaluate_model`.
        overrides: As in `evaluate_model`, without a sweep. By default 32 examples at about 32 distances.
        seen: The distance of the band whose attention is drawn; by default its middle.
        unseen: The one outside it; by default where the model does worst, and the farthest of those.
        out: Where to write the table, the figures and the page. By default nothing is written.
        progress: Whether to show progress on standard error.
    """
    changes, ranks = parse_overrides(overrides), Ranks()
    with open_test(model, changes, ranks.device, out, keep_distances=False) as tested:
        name, loaded, (run, *others) = tested
    settings, given = run.settings, flatten(changes, "")
    if not isinstance(loaded, DistGenLanguageModel):
        raise UsageError(f"{name} is a {loaded.config.encoding} model. inspect needs one with a distgen encoding.")
    if not settings.axis.has_source:
        raise UsageError(
            f"{name} was trained on {settings.task['name']}, a task of lengths, whose answers have no source."
        )
    if others or settings.dataset:
        raise UsageError("inspect looks at one setting, on generated rows. Remove the sweep or the dataset.")
    _check_distances(settings, seen, unseen)
    if unseen is not None and isinstance(settings.eval.sources, int):
        settings = _with_room_for(unseen, settings, given.get("eval.sources"))
    inspector = Inspector(loaded, settings)
    seen = settings.band[len(settings.band) // 2] if seen is None else seen
    grid = settings.tested if "eval.distances" in given else _thinned(settings.tested)
    distances = sorted({*grid, seen, seen if unseen is None else unseen})
    examples = settings.eval.examples if "eval.examples" in given else EXAMPLES

    with progress_bars(progress) as bars, output_folder(out, InspectionManifest) as folder, folder.locked(bars.say):
        _begin(folder, name, loaded, run)
        shares = inspector.shares(
            distances, seen, examples, lambda done: bars.show(name, "inspecting", done, len(distances))
        )
        unseen = _worst_unseen(shares) if unseen is None else unseen
        folder.note(seen=seen, unseen=unseen)
        drawn = [distance for distance in (seen, unseen) if distance is not None]
        maps = draw_maps(list(map(inspector.map, drawn))) if folder.kept else None
        found = Inspection(folder.path, folder.manifest, shares, shares[shares["distance"] == seen], maps=maps)
        return found.publish(folder)


def _check_distances(settings: RunSettings, seen: int | None, unseen: int | None) -> None:
    band, possible = settings.train.distances, settings.build_task().points
    if seen is not None and seen not in settings.band:
        raise UsageError(f"--seen {seen}: the model's band is {band}. Choose from that.")
    if unseen is not None and (unseen in settings.band or unseen not in possible):
        raise UsageError(f"--unseen {unseen}: choose from 0-{possible[-1]}, outside {band}.")


def _with_room_for(distance: int, settings: RunSettings, given: Setting | None) -> RunSettings:
    """It may lie past the tested distances, where fewer sources fit."""
    tested = [max(distance, settings.tested[-1])]
    with as_usage_error(OptionError):
        sources = resolve_sources(settings.build_task(), settings.band, tested, given and given.value)
    return settings.model_copy(update={"eval": settings.eval.model_copy(update={"sources": sources})})


def _thinned(distances: Sequence[int]) -> Sequence[int]:
    return distances[:: -(-len(distances) // GRID_POINTS)]


def _worst_unseen(shares: pd.DataFrame) -> int | None:
    outside = shares[~shares["in_band"]].sort_values(["exact_match", "distance"], ascending=[True, False])
    return int(outside["distance"].iloc[0]) if len(outside) else None


def _begin(folder: OutputFolder[InspectionManifest], name: str, model: DistGenLanguageModel, run: Run) -> None:
    def identity(weights: str | None, runs: dict[str, RunRecord]) -> dict[str, Any]:
        return {"weights": weights} | {key: without_recipe(each).model_dump() for key, each in runs.items()}

    weights, runs = fingerprint(model), {run.name: describe_test(run, model.config)}
    folder.refuse_changes(identity(folder.manifest.weights, folder.manifest.runs), identity(weights, runs))
    folder.begin(name=name, axis=run.settings.axis.kind, weights=weights, history=history(model.config), runs=runs)
