"""`distgen audit`."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import eval_harness

from .options import Column, Out, QuestionFirst, Quiet, Split, Subset
from .output import print_content


def audit(
    context: typer.Context,
    data: Annotated[str, Argument(metavar="DATA", help="A JSONL, JSON, CSV, TSV or Parquet file, folder or Hub id.")],
    tokenizer: Annotated[str, Option(metavar="NAME", help="A Hub id or folder, whose tokens are counted.")],
    against: Annotated[str | None, Option(metavar="DATA", help="More records, to compare with the band.")] = None,
    context_length: Annotated[int | None, Option(help="Within which unseen ranges are listed (default 1024).")] = None,
    out: Out = None,
    split: Split = None,
    against_split: Annotated[str | None, Option(help="Of --against, or else of DATA.")] = None,
    subset: Subset = None,
    context_column: Column = None,
    question_column: Column = None,
    answer_column: Column = None,
    evidence_column: Column = None,
    question_first: QuestionFirst = False,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the tokenizer's own code.")] = False,
    quiet: Quiet = False,
) -> None:
    """Measure the distances in your own records."""
    from ..report.audit import audit_content

    options = {key: value for key, value in context.params.items() if key not in ("out", "quiet")}
    if not question_first:
        del options["question_first"]  # a command without it keeps its folder's name
    digest, name = hashlib.sha256(repr(sorted(options.items())).encode()).hexdigest()[:6], Path(data).stem
    folder = out or Path("results", "-".join(["audit", re.sub(r"[^\w.-]+", "-", name), digest]))
    found = eval_harness.audit(out=folder, progress=not quiet, **options)
    print_content(audit_content(found.manifest, found.problems), folder)
