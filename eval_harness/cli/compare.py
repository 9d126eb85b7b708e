"""`distgen compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import eval_harness

from ..storage.json_files import short_hash
from .options import Out
from .output import print_results


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The baseline: a results folder, one run's, or DIR:VARIANT.")],
    b: Annotated[Path, Argument(metavar="B", help="Another, on the same rows.")],
    max_drop: Annotated[
        float | None, Option(metavar="X", help="Exit 1 unless a drop of more than X is ruled out at every distance.")
    ] = None,
    out: Out = None,
) -> None:
    """Say whether B is better or worse than A, item by item."""
    folder = out or Path("results", f"compare-{short_hash([str(a.resolve()), str(b.resolve())])}")
    found = eval_harness.compare(a, b, max_drop=max_drop, out=folder)
    print_results(found)
    raise typer.Exit(int(found.failed))
