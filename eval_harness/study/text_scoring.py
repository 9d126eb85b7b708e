"""Testing a run on text: a probe in the run's folder, whose items become the run's, and the loss on plain text."""

import contextlib
from collections.abc import Iterator
from typing import Any

from distgen_hf.training.stock import StockModel

from ..errors import UsageError
from ..finetuning.plain_text import plain_loss
from ..metrics.probes import LABELS, items_of_curve
from ..metrics.scores import TOTALS
from ..probes.runner import run_probe
from ..progress import Bars
from ..results import Results
from ..runtime.ranks import Ranks
from ..storage.folder import OutputFolder
from ..storage.items import ITEMS, read_items, write_items
from ..storage.keeping import set_aside
from ..storage.runs import RunFolder
from .runs import Run
from .scoring import identify_test
from .text import plain_text_rows, probe_options, tokens_of, wording_label

_OF_THE_SUMMARY = ("mean", "ci_low", "ci_high", "floor")


def score_on_text(model: StockModel, run: Run, folder: RunFolder, ranks: Ranks, bars: Bars) -> dict[str, Any]:
    """Score the items that the folder lacks, and return what the run's result says of the test."""
    test_id = identify_test(model, run)
    ranks.by_leader(lambda: _begin(folder, test_id))
    options = ranks.by_leader(lambda: probe_options(run.settings, folder.path))
    options["tokenizer"] = tokens_of(run.settings).tokenizer
    with merged(model.model):
        probed = run_probe(model.model, options, OutputFolder(folder.probe, "probe"), ranks, bars)
        loss = plain_loss(model.model, plain_text_rows(run.settings))
    summary = probed.summary.iloc[0]
    if probed.failed:
        raise UsageError(f"its probe is incomplete: {summary['error']}")
    ranks.by_leader(lambda: _keep_items(probed, run, folder))
    scores = probed.results.assign(in_band=False)[["distance", "in_band", *TOTALS]].to_dict("records")
    facts = {"wording": wording_label(run.settings), "plain_loss": loss}
    return {"scores": scores} | facts | {key: float(summary[key]) for key in _OF_THE_SUMMARY}


@contextlib.contextmanager
def merged(model: Any) -> Iterator[None]:
    """An adapter costs a third of a forward pass unless it is added into the weights. Only fp32 holds that sum."""
    merges = hasattr(model, "merge_adapter") and model.dtype.itemsize == 4
    if merges:
        model.merge_adapter()
    try:
        yield
    finally:
        if merges:
            model.unmerge_adapter()


def _begin(folder: RunFolder, test_id: str) -> None:
    if not folder.continues_test(test_id):
        set_aside(folder.probe, "is of an earlier test")
    folder.begin_test(test_id)


def _keep_items(probed: Results, run: Run, folder: RunFolder) -> None:
    (curve,) = probed.manifest["curves"]
    labels = {"run": run.name, "task": curve["probe"], "context_length": curve["context_length"]}
    clusters = items_of_curve(probed.items, curve)["context_id"].tolist()
    items = (
        labels | {key: value for key, value in item.items() if key not in LABELS} | {"context_id": cluster}
        for item, cluster in zip(read_items(folder.probe / ITEMS), clusters, strict=True)
    )
    write_items(folder.items, sorted((item for item in items if not item["control"]), key=_order))


def _order(item: dict[str, Any]) -> tuple[int, int]:
    return item["distance"], item["example"]
