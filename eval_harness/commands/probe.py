"""Finding how far back pretrained models still recall."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..backends.backend import BACKENDS
from ..probes.runner import run_probe
from ..progress import progress_bars
from ..results import Results
from ..runtime.ranks import Ranks
from ..storage.atomic import StrPath
from ..storage.folder import output_folder
from ..study.plugins import load_plugins


def probe(models: Any, *, out: StrPath | None = None, progress: bool = True, **options: Any) -> Results:
    """Measure how far back pretrained models still recall, at a fixed context length.

    Args:
        models: A Hub id, a folder or a model in memory, or a list of those; with `endpoint`, the server's names.
        out: Where to save items as they finish, and then the tables and the report. The same call continues there.
            By default nothing is written.
        progress: Whether to show progress on standard error.
        options: The flags of `distgen probe` as keywords, such as `probe="code"`, `context_length=512`,
            `distances=[16, 256]`, `examples=32` and `chat=True`. `tokenizer` may be a name or a tokenizer.

    Raises:
        UsageError: For bad input, as early as it can be known. For an incomplete probe, see `Results.failed`.
    """
    load_plugins(options.get("plugin") or ())
    ranks = Ranks()
    with progress_bars(progress and ranks.leads) as bars, output_folder(out, "probe") as folder:
        return run_probe(models, options, folder, ranks, bars)


def default_folder(models: Sequence[str], options: dict[str, Any]) -> Path:
    """A folder of its own for each command, so that repeating one continues it."""
    pace = ["save_inputs", "audit", *(option for kind in BACKENDS.values() for option in kind.pace_options)]
    decisive = sorted((key, value) for key, value in options.items() if value is not False and key not in pace)
    digest = hashlib.sha256(repr((list(models), decisive)).encode()).hexdigest()[:6]
    name = re.sub(r"[^\w.-]+", "-", Path(models[0]).name)
    return Path("results", f"probe-{name}-{digest}")
