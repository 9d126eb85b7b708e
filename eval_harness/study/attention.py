"""Where a trained model's heads look when it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from distgen_hf import DelayTask
from distgen_hf.hub.cards import history
from distgen_hf.model.modeling_distgen import DistGenLanguageModel
from distgen_hf.tasks.task import Rows

from ..errors import UsageError
from ..files import StrPath, write_record
from ..progress import progress_bars
from ..report.attention import AttentionMap, draw_inspection
from ..results import package_versions
from ..tables import write_table
from .evaluate import describe_test, open_test, refuse_other_results
from .saved import fingerprint
from .settings import Overrides, flatten, parse_overrides

EXAMPLES, GRID_POINTS = 32, 32  # by default
MAX_WEIGHTS = 2**28  # attention weights of one row, over all layers and heads
BATCH_WEIGHTS = 2**24


@dataclass(frozen=True, repr=False)
class Inspection:
    folder: Path | None  # None where nothing was written
    shares: pd.DataFrame  # a row per distance, layer and head
    seen: int  # the distances whose attention is drawn
    unseen: int | None

    def __repr__(self) -> str:
        return f"Inspection({str(self.folder)!r}, {len(self.shares)} shares)"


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
    changes = parse_overrides(overrides)
    name, loaded, (run, *others) = open_test(model, changes)
    settings, task, given = run.settings, run.settings.build_task(), flatten(changes, "")
    if not isinstance(task, DelayTask):
        raise UsageError(f"{name} was trained on {task.name}, a task of lengths, whose answers have no source.")
    if others or settings.dataset:
        raise UsageError("inspect looks at one setting, on generated rows. Remove the sweep or the dataset.")
    config, band = loaded.config, settings.band
    config.max_position_embeddings = max(config.max_position_embeddings, task.context_length)
    weights = config.num_hidden_layers * config.num_attention_heads * task.context_length**2
    if weights > MAX_WEIGHTS:
        problem = f"a row has {weights:,} attention weights, past the limit of {MAX_WEIGHTS:,}"
        raise UsageError(f"{problem}. Lower task.context_length.")
    if seen is not None and seen not in band:
        raise UsageError(f"--seen {seen}: the model's band is {settings.train.distances}. Choose from that.")
    if unseen is not None and (unseen in band or unseen not in task.points):
        raise UsageError(f"--unseen {unseen}: choose from 0-{task.points[-1]}, outside {settings.train.distances}.")
    seen = band[len(band) // 2] if seen is None else seen
    grid = settings.tested[:: 1 if "eval.distances" in given else -(-len(settings.tested) // GRID_POINTS)]
    distances = sorted({*grid, seen, seen if unseen is None else unseen})
    examples = settings.eval.examples if "eval.examples" in given else EXAMPLES
    manifest: dict[str, Any] = {"kind": "inspection", "name": name, "weights": fingerprint(loaded)}
    manifest["runs"] = {run.name: describe_test(run, config)}
    folder = None if out is None else Path(out).expanduser()
    if folder:
        refuse_other_results(folder, manifest)

    def rows(distance: int, indices: Sequence[int]) -> Rows:
        return task.test_rows(distance, indices, band=band, seed=settings.eval.seed)

    found: dict[int, tuple[Any, Any, Any]] = {}
    batch = max(BATCH_WEIGHTS // weights, 1)
    offsets = task.source_length + min(seen, task.source_length)  # none reaches the cue at the seen distance
    with progress_bars(progress) as bars:
        for done, distance in enumerate(distances):
            bars.show(name, "inspecting", done, len(distances))
            parts = (rows(distance, range(examples)[start : start + batch]) for start in range(0, examples, batch))
            totals = zip(*(_totals(loaded, task, part, offsets) for part in parts), strict=True)
            exact, on_source, after = (sum(each) / examples for each in totals)
            found[distance] = exact, on_source, after
    favourite = found[seen][2].argmax(axis=-1)
    tables = [{"distance": d, "in_band": d in band, "n": examples} | _columns(*found[d], favourite) for d in found]
    shares = pd.concat(map(pd.DataFrame, tables), ignore_index=True)
    outside = shares[~shares["in_band"]].sort_values(["exact_match", "distance"], ascending=[True, False])
    unseen = int(outside["distance"].iloc[0]) if unseen is None and len(outside) else unseen
    if folder:
        maps = [_map(loaded, task, rows(d, [0]), d in band) for d in (seen, unseen) if d is not None]
        write_record(folder / "manifest.json", manifest | {"versions": package_versions()})
        write_table(folder / "attention.csv", shares)
        draw_inspection(name, shares, maps, settings.train.distances, history(config), folder)
    return Inspection(folder, shares, seen, unseen)


@torch.inference_mode()
def _look(model: DistGenLanguageModel, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The attention of the places that predict the answer, (rows, layers, heads, answer, keys), and their guesses."""
    inputs, keep = (torch.from_numpy(x).to(model.device) for x in (rows.input_ids, rows.targets()[0]))
    output = model(inputs, logits_to_keep=keep, output_attentions=True, use_cache=False)
    weights = [layer.take_along_dim(keep[:, None, :, None], dim=2) for layer in output.attentions]
    return torch.stack(weights, dim=1).cpu().numpy(), output.logits.argmax(dim=-1).cpu().numpy()


def _totals(model: DistGenLanguageModel, task: DelayTask, rows: Rows, offsets: int) -> tuple[Any, Any, Any]:
    """Sums over the rows: of exact matches, of the share on the source, (layers, heads), and of the share at each
    offset after the right token, (layers, heads, offsets). A share is the mean over an answer's tokens."""
    weights, guesses = _look(model, rows)
    source, right = task.locate(rows)
    on_source = np.take_along_axis(weights, source[:, None, None, None, :], axis=-1).sum(axis=-1)
    after = np.full((*on_source.shape, offsets), np.nan)
    if right is not None:  # no query sees a row's last place, so that stands for any beyond it
        places = (right[..., None] + np.arange(offsets)).clip(max=weights.shape[-1] - 1)
        after = np.take_along_axis(weights, places[:, None, None], axis=-1)
    exact = (guesses == rows.targets()[1]).all(axis=1)
    return exact.sum(), on_source.mean(axis=3).sum(axis=0), after.mean(axis=3).sum(axis=0)


def _columns(exact: float, on_source: np.ndarray, after: np.ndarray, favourite: np.ndarray) -> dict[str, Any]:
    layer, head = np.indices(on_source.shape).reshape(2, -1)
    shares = {"on_right_token": after[layer, head, 0], "on_source": on_source.ravel()}
    relays = {"offset": favourite.ravel(), "at_offset": after[layer, head, favourite.ravel()]}
    return {"exact_match": exact, "layer": layer, "head": head, **shares, **relays}


def _map(model: DistGenLanguageModel, task: DelayTask, rows: Rows, in_band: bool) -> AttentionMap:
    (weights,), (guesses,) = _look(model, rows)
    (source,), right = task.locate(rows)
    (index,), (answer,) = rows.targets()
    return AttentionMap(
        distance=int(rows.distances[0, 0]),
        in_band=in_band,
        weights=weights[..., : index[-1] + 1],
        source=(int(source[0]), int(source[-1])),
        right=[] if right is None else right[0].tolist(),
        answer=" ".join(task.vocabulary[token] for token in answer),
        guess=" ".join(task.vocabulary[token] for token in guesses),
    )
