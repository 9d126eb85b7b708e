"""`distgen compare`."""

import hashlib
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import eval_harness

from .options import Out
from .output import print_content


def compare(
    a: Annotated[Path, Argument(metavar="A", help="A results folder, or one run's folder: the baseline.")],
    b: Annotated[Path, Argument(metavar="B", help="Another, on the same rows.")],
    max_drop: Annotated[
        float | None, Option(metavar="X", help="Exit 1 unless a drop of more than X is ruled out at every distance.")
    ] = None,
    out: Out = None,
) -> None:
    """Say whether B is better or worse than A, item by item."""
    from ..report.comparison import comparison_content

    digest = hashlib.sha256(repr([str(a.resolve()), str(b.resolve())]).encode()).hexdigest()[:6]
    found = eval_harness.compare(a, b, max_drop=max_drop, out=out or Path("results", f"compare-{digest}"))
    print_content(comparison_content(found.table, found.notes, max_drop, found.gate_failures), found.folder)
    raise typer.Exit(int(found.failed))
