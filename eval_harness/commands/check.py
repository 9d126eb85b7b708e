"""Testing a plug-in's encodings and tasks against their contracts."""

from dataclasses import dataclass
from pathlib import Path

from distgen_hf import ENCODINGS
from distgen_hf.tasks.task import TASKS

from ..errors import UsageError
from ..storage.atomic import StrPath
from ..studies.checks.contract import Fault
from ..studies.checks.encodings import check_encoding
from ..studies.checks.tasks import check_task
from ..studies.plugins import load_plugins, modules_of


@dataclass(frozen=True)
class Checked:
    faults: dict[str, Fault | None]  # by what was checked, such as "encoding log_decay". None if it passed

    @property
    def failed(self) -> bool:
        return any(self.faults.values())


def check(file: StrPath) -> Checked:
    """Run a plug-in's file, and test each encoding and task that it registers, with its default options."""
    load_plugins(file)
    modules = modules_of([Path(file).expanduser().resolve()])
    encodings = {name: kind for name, kind in ENCODINGS.items() if kind.__module__ in modules}
    faults = {f"encoding {name}": check_encoding(kind) for name, kind in encodings.items()}
    faults |= {f"task {name}": check_task(kind) for name, kind in TASKS.items() if kind.__module__ in modules}
    if not faults:
        advice = "Put @register_encoding('name') or @register_task('name') above its class"
        raise UsageError(f"{file} registers no encoding or task. {advice}. For a probe, use `distgen probe --dry-run`.")
    return Checked(faults)
