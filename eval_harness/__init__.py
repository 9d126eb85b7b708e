"""Measure distance generalization: studies of small models, and probes of pretrained ones.

Names are imported when they are first used, so that `distgen --help` and `distgen report` do not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import UsageError

if TYPE_CHECKING:
    from .commands.audit import audit
    from .commands.catalog import catalog
    from .commands.compare import compare
    from .commands.dataset import export_dataset
    from .commands.evaluate import evaluate_model
    from .commands.inspect import inspect_model
    from .commands.probe import probe
    from .commands.push import push
    from .commands.report import write_report
    from .commands.run import run_study
    from .commands.spread import spread
    from .commands.tune import tune
    from .metrics import metric_path
    from .probes.probe import Probe, register_probe
    from .results import Results, load_results

__all__ = [
    "Probe",
    "Results",
    "UsageError",
    "audit",
    "catalog",
    "compare",
    "evaluate_model",
    "export_dataset",
    "inspect_model",
    "load_results",
    "metric_path",
    "probe",
    "push",
    "register_probe",
    "run_study",
    "spread",
    "tune",
    "write_report",
]

_HOMES = {
    "Probe": "probes.probe",
    "Results": "results",
    "audit": "commands.audit",
    "catalog": "commands.catalog",
    "compare": "commands.compare",
    "evaluate_model": "commands.evaluate",
    "export_dataset": "commands.dataset",
    "inspect_model": "commands.inspect",
    "load_results": "results",
    "metric_path": "metrics",
    "probe": "commands.probe",
    "push": "commands.push",
    "register_probe": "probes.probe",
    "run_study": "commands.run",
    "spread": "commands.spread",
    "tune": "commands.tune",
    "write_report": "commands.report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
