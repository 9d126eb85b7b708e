"""`distgen audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import eval_harness

from ..storage.atomic import default_folder
from ..storage.json_files import short_hash
from .options import Out, Quiet, reads_records
from .output import print_results


@reads_records
def audit(
    context: typer.Context,
    tokenizer: Annotated[str, Option(metavar="NAME", help="A Hub id or folder, whose tokens are counted.")],
    data: Annotated[
        str | None, Argument(metavar="DATA", help="A JSONL, JSON, CSV, TSV or Parquet file, folder or Hub id.")
    ] = None,
    against: Annotated[str | None, Option(metavar="DATA", help="More records, to compare with the band.")] = None,
    context_length: Annotated[int | None, Option(help="Within which unseen ranges are listed (default 1024).")] = None,
    out: Out = None,
    against_split: Annotated[str | None, Option(help="Of --against, or else of DATA.")] = None,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the tokenizer's own code.")] = False,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Measure the distances in your own records."""
    options = {key: value for key, value in context.params.items() if key not in ("out", "quiet")}
    folder = out or default_folder("audit", Path(data or "repo").stem, short_hash(sorted(options.items())))
    print_results(eval_harness.audit(out=folder, progress=not quiet, **options))
