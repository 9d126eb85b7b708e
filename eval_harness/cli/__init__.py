"""The `distgen` command. Each subcommand parses, calls one library function, and prints."""

import os
import signal
import sys
from types import FrameType

from ..errors import UsageError
from ..startup import tune_process
from ..terminal import inert
from .commands import app

# The other commands save nothing until they end.
_CONTINUING = ("run", "eval", "probe", "locate", "explain", "tune", "spread", "dataset")


def main() -> None:
    tune_process()
    signal.signal(signal.SIGTERM, _stop)
    signal.signal(signal.SIGINT, _stop)
    try:
        app(prog_name="distgen")
    except (UsageError, OSError) as error:
        rank = os.environ.get("RANK", "0")  # every rank speaks, since the error may be its own
        print(inert(f"error: {error}" if rank == "0" else f"error on rank {rank}: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _stop(number: int, frame: FrameType | None) -> None:
    """Unwind, so that workers are stopped and locks released."""
    continues = sys.argv[1:2] and sys.argv[1] in _CONTINUING and "--dry-run" not in sys.argv
    os.write(2, b"\nStopped. The same command continues from what was saved.\n" if continues else b"\nStopped.\n")
    sys.exit(128 + number)
