from .analysis import metric_path
from .commands.audit import audit
from .commands.callback import DistanceCallback
from .commands.catalog import catalog
from .commands.check import check
from .commands.compare import compare
from .commands.dataset import export_dataset
from .commands.evaluate import evaluate_model
from .commands.explain import explain
from .commands.inspect import inspect_model
from .commands.locate import locate
from .commands.probe import probe
from .commands.push import push
from .commands.report import write_report
from .commands.run import run_study
from .commands.spread import spread
from .commands.tune import tune
from .errors import UsageError
from .folders.kind import load_results
from .probing.rows.probe import Probe, register_probe
from .results import Results

__all__ = [
    "DistanceCallback",
    "Probe",
    "Results",
    "UsageError",
    "audit",
    "catalog",
    "check",
    "compare",
    "evaluate_model",
    "explain",
    "export_dataset",
    "inspect_model",
    "load_results",
    "locate",
    "metric_path",
    "probe",
    "push",
    "register_probe",
    "run_study",
    "spread",
    "tune",
    "write_report",
]
