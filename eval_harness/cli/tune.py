"""`distgen tune` and `distgen spread`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import eval_harness

from .options import Out, Quiet, reads_records
from .output import print_estimate, print_results, say

SPARE_TOKENS = 8  # for the special tokens that a trainer adds to a row


@reads_records
def tune(
    context: typer.Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A Hub id or folder.")],
    overrides: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as train.steps=200.")] = None,
    data: Annotated[str | None, Option(help="Your own records, in place of generated rows.")] = None,
    context_length: Annotated[int | None, Option(help="Tokens in a test row (default 1024).")] = None,
    merge: Annotated[bool, Option("--merge", help="Also save a whole model, with the adapter in it.")] = False,
    out: Out = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the memory that it needs. Load nothing.")] = False,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = False,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Probe a pretrained model, train an adapter, and probe it again. Repeat it to continue."""
    options = {key: value for key, value in context.params.items() if key not in ("out", "quiet", "dry_run")}
    if dry_run:
        from ..commands.dry_run import estimate_tuning

        print_estimate(estimate_tuning(**options))
        return
    tuning = eval_harness.tune(out=out, progress=not quiet, **options)
    print_results(tuning)
    say(f"Adapter: {tuning.folder}/adapter")
    if merge:
        say(f"Merged model: {tuning.folder}/model")
    raise typer.Exit(int(tuning.failed))


@reads_records
def spread(
    context: typer.Context,
    tokenizer: Annotated[str, Option(metavar="NAME", help="A Hub id or folder, whose tokens are counted.")],
    context_length: Annotated[int, Option(help="The most tokens in an example.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder, which gets train.jsonl.")],
    data: Annotated[str | None, Argument(metavar="DATA", help="Records, as for `distgen audit`.")] = None,
    format: Annotated[str, Option(help="prompt (with a completion) or messages.")] = "prompt",
    copies: Annotated[int, Option(help="Of each record, each at another distance.")] = 1,
    seed: Annotated[int, Option(help="Of the filler.")] = 0,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the tokenizer's own code.")] = False,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Write your records as a training set with the source at every distance. Repeat it to continue."""
    options = {key: value for key, value in context.params.items() if key != "quiet"}
    written = eval_harness.spread(progress=not quiet, **options)
    say(f"Wrote {written.examples:,} examples to {written.path}.")
    for why, count in written.left_out.items():
        say(f"Left out {count:,} that {why}.")
    say(f"With TRL, set max_length={context_length + SPARE_TOKENS}. It cuts the answer off a longer row.")
    say(f"\nTo see their distances:\n{written.command}")
