"""The curve of recall against distance, from inside anyone's `Trainer`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from transformers import TrainerCallback

from ..errors import UsageError
from ..probing.loop import run_probe
from ..probing.variants import parse_variants
from ..progress import RelayedBars
from ..runtime.ranks import Ranks
from ..storage.folder import output_folder
from ..storage.manifests import ProbeManifest
from ..studies.retest import plan_tests, ready_for_tests
from ..studies.tasks.scoring import score_curve


class DistanceCallback(TrainerCallback):
    """Scores a probe or a task as training goes, and logs it to the trainer's trackers. The training is not changed.

    Add it with `trainer.add_callback(DistanceCallback(trainer, every=100, probe="code"))`.

    Args:
        trainer: A `Trainer`, or one of TRL's.
        every: The steps between two curves. There is one before the first step and after the last, too.
        task: For a model of symbols, the overrides of `evaluate_model`, such as `{"train.distances": "15-25"}`.
        options: Otherwise the keywords of `probe`. The tokenizer is the trainer's, unless you give one.

    Attributes:
        results: A row for each step and distance.
    """

    def __init__(self, trainer: Any, *, every: int, task: Mapping[str, Any] | None = None, **options: Any) -> None:
        if every < 1:
            raise UsageError(f"every must be at least 1, not {every}.")
        if task is not None and options:
            raise UsageError(f"{min(options)} is an option of a probe. Give those or a task, and not both.")
        parse_variants(options)
        self._trainer, self._every, self._task, self._options = trainer, every, task, options
        self.results = pd.DataFrame()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._log_curve(args, state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self._every == 0 or state.global_step >= state.max_steps:
            self._log_curve(args, state, control)

    def _log_curve(self, args: Any, state: Any, control: Any) -> None:
        model = self._trainer.accelerator.unwrap_model(self._trainer.model)
        with torch.random.fork_rng([args.device] if args.device.type == "cuda" else []):
            curve = self._probe(model, args.device) if self._task is None else self._test(model)
        self.results = pd.concat([self.results, curve.assign(step=state.global_step)], ignore_index=True)

        logs, axis = {}, "distance" if "distance" in curve else "length"
        for name, rows in curve.groupby("curve"):
            logs[f"{name}/exact_match"] = float(rows["exact_match"].mean())
            logs |= {
                f"{name}/exact_match_at_{point}": float(score)
                for point, score in rows[[axis, "exact_match"]].itertuples(index=False)
            }
        state.log_history.append(logs | {"step": state.global_step})
        should_log = control.should_log  # logging clears it, which would drop this step's loss
        self._trainer.callback_handler.on_log(args, state, control, logs)
        control.should_log = should_log

    def _probe(self, model: Any, device: torch.device) -> pd.DataFrame:
        """Each process scores all rows, so that a sharded model gets the same passes in all of them."""
        processor = self._trainer.processing_class
        options = {"tokenizer": getattr(processor, "tokenizer", processor)} | self._options
        with output_folder(None, ProbeManifest) as folder:
            results = run_probe(model, parse_variants(options), folder, Ranks.alone(device), RelayedBars()).results
        return results.assign(curve=results["probe"] + "_" + results["context_length"].astype(str))

    def _test(self, model: Any) -> pd.DataFrame:
        with ready_for_tests(model) as tested:
            runs = plan_tests(tested.config, dict(self._task or {}), None)
            names = ["_".join([run.settings.task["name"], *(run.swept.values() if runs[1:] else ())]) for run in runs]
            curves = [pd.DataFrame(score_curve(tested, run.settings)) for run in runs]
        return pd.concat(curve.assign(curve=name) for name, curve in zip(names, curves, strict=True))
