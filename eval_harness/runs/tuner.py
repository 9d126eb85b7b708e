"""The steps of `distgen tune`, each of which does only what its folder lacks."""

import gc
from collections.abc import Sequence
from typing import Any

from distgen_hf.hub.cards import CURVE_FILE, stock_card
from distgen_hf.training.checkpoint import CheckpointError
from distgen_hf.training.curve import Diverged

from ..backends.adapters import attach, merged
from ..errors import UsageError, as_usage_error
from ..finetuning.plain_text import plain_loss
from ..folders.scores import ProbeResults
from ..folders.tuning import ADAPTER, AFTER, BEFORE, CHECKPOINT, MERGED, TuningManifest
from ..probes.runner import run_probe
from ..probes.variants import parse_variants
from ..progress import Bars
from ..runtime.loading import quiet_libraries
from ..runtime.ranks import Ranks
from ..storage.folder import OutputFolder
from ..storage.keeping import set_aside, staged_folder, write_keeping
from ..storage.manifests import ProbeManifest
from ..storage.runs import RunFolder
from ..storage.yaml_text import dump_yaml
from ..study.public import without_record_names
from .execute import new_model, progress_of, tracking, train
from .kinds.base_files import add_base_files
from .kinds.kind import kind_of
from .plan import Study
from .saved import is_stock, read_stock_record, write_stock_record
from .tasks.text import TextTask


class Tuner:
    def __init__(
        self, study: Study, task: TextTask, folder: OutputFolder[TuningManifest], ranks: Ranks, bars: Bars
    ) -> None:
        """The study's runs differ only in their probe. Rank 0 holds the folder's lock."""
        self._settings, self._folder, self._ranks, self._bars = study.runs[0].settings, folder, ranks, bars
        self._task, self._origin = task, task.origin
        self._options = ranks.on_rank_0(lambda: task.prepare_probe(folder.path))
        if len(study.runs) > 1:  # the distances as they were written, since `largest` and the default fit each probe
            self._options["probe"] = [run.settings.task["probe"] for run in study.runs]
            self._options["distances"] = study.document["eval"].get("distances")

    def probe_before(self) -> ProbeResults:
        model = self._settings.model
        options = self._origin.options | {"dtype": model["dtype"]}
        if self._ranks.device.type == "cpu" and self._ranks.size == 1:
            options["device_map"] = "cpu"  # where it is trained and probed again, and not on a Mac's GPU
        return self._probe(model["pretrained"], BEFORE, options)

    def train(self) -> None:
        settings, folder, ranks = self._settings, self._folder, self._ranks
        if ranks.on_rank_0(lambda: bool(folder.manifest.training) and self._is_whole(ADAPTER)):
            return
        model = new_model(settings)
        with tracking(settings, ADAPTER, folder.path) as accelerator, as_usage_error(Diverged, CheckpointError):
            result = train(
                model, settings, RunFolder(folder.path), accelerator, ranks, progress_of(self._bars, ADAPTER)
            )
        self._bars.drop(ADAPTER)
        ranks.on_rank_0(lambda: self._save_adapter(model, result))

    def probe_after(self) -> ProbeResults:
        """Of the adapter as it was saved. The loss on plain text goes into the manifest."""
        gc.collect()  # the model that was trained
        rows, path = self._task.plain_text_rows(), self._folder.path
        model = self._origin.checkpoint.load(self._settings.model["dtype"], **self._task.placement().options)
        loss_before = plain_loss(model, rows)
        model = attach(model, str(path / ADAPTER), None).eval()
        with merged(model):
            after = self._probe(model, AFTER, {"tokenizer": self._origin.tokenizer})
            losses = [loss_before, plain_loss(model, rows)]
        self._ranks.on_rank_0(lambda: self._folder.note(plain_loss=losses))
        return after

    def merge(self) -> None:
        """On the host, and in fp32 whatever the model's own dtype, in which small updates would be rounded away."""
        if self._is_whole(MERGED):
            return
        gc.collect()  # the model that was probed
        checkpoint, adapter = self._origin.checkpoint, self._folder.path / ADAPTER
        with staged_folder(self._folder.path / MERGED) as staged, quiet_libraries():
            attach(checkpoint.load("float32"), str(adapter), None).merge_and_unload().save_pretrained(staged)
            add_base_files(self._origin, staged)
            write_stock_record(read_stock_record(adapter), staged)

    def write_cards(self, findings: Sequence[tuple[str, str]], curves: bytes) -> None:
        """A card that is there already may be its owner's, and stays."""
        study = dump_yaml(without_record_names(self._settings.shareable()))
        for name in filter(self._is_whole, (ADAPTER, MERGED)):
            folder = self._folder.path / name
            title = self._folder.manifest.name
            card = stock_card(
                read_stock_record(folder), name=title, study=study, findings=findings, merged=name == MERGED
            )
            self._folder.write(f"{name}/{CURVE_FILE}", curves)
            if not (folder / "README.md").is_file() or card.encode().startswith((folder / "README.md").read_bytes()):
                write_keeping(folder / "README.md", card)

    def _probe(self, model: Any, name: str, options: dict[str, Any]) -> ProbeResults:
        folder = OutputFolder(self._folder.path / name, ProbeManifest)
        results = run_probe(model, parse_variants(self._options | options), folder, self._ranks, self._bars)
        if results.failed:
            raise UsageError(f"the probe in {folder.path} is incomplete: {results.summary['error'].max()}")
        return results

    def _is_whole(self, name: str) -> bool:
        """A merged model is ours only if it has the adapter's record."""
        folder, adapter = self._folder.path / name, self._folder.path / ADAPTER
        try:
            return is_stock(folder) and read_stock_record(folder) == read_stock_record(adapter)
        except UsageError:
            return False

    def _save_adapter(self, model: Any, result: dict[str, Any]) -> None:
        path = self._folder.path
        if result["weights"] != (self._folder.manifest.training or result)["weights"]:
            for name in (AFTER, MERGED):
                set_aside(path / name, "is of an earlier adapter")
        with staged_folder(path / ADAPTER) as staged, quiet_libraries():
            kind_of(self._settings.model).save(model, self._settings, staged)
            (staged / "README.md").unlink(missing_ok=True)  # peft's own
        self._folder.note(training=result)
        (path / CHECKPOINT).unlink(missing_ok=True)
