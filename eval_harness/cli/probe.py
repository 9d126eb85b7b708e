"""`distgen probe`. A flag that is not given stays None, so that the library's default is the only one."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import eval_harness

from ..errors import UsageError
from .options import Out, Quiet, reads_records
from .output import print_probe_cost, print_results, say

Text = str | None
Number = int | None
Texts = list[str] | None


@reads_records
def probe(
    context: typer.Context,
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Hub ids or folders, or a server's names.")],
    probe: Annotated[Texts, Option(help="key_value (default), others from `distgen list`, or a YAML file.")] = None,
    plugin: Annotated[Texts, Option(metavar="FILE", help="A Python file that registers a probe.")] = None,
    context_length: Annotated[Texts, Option(help="Tokens in a row (default 1024). Several give a heat map.")] = None,
    distances: Annotated[Texts, Option(help="Such as 0,64,512 or 0-900:100. By default a grid that fits.")] = None,
    examples: Annotated[Number, Option(help="At each distance (default 64, and 32 of records).")] = None,
    out: Out = None,
    fail_under: Annotated[float | None, Option(metavar="SCORE", help="Exit 1 if any distance scores less.")] = None,
    data: Annotated[Text, Option(help="Your own records, in place of a built-in probe.")] = None,
    audit: Annotated[Text, Option(metavar="DIR", help="An audit's folder, whose band is shaded.")] = None,
    chat: Annotated[bool, Option("--chat", help="Use the model's chat template.")] = False,
    filler: Annotated[Text, Option(help="prose, code, repeat, words, facts, or a text file.")] = None,
    shots: Annotated[Number, Option(help="Worked examples at the start; by default what the probe needs.")] = None,
    layout: Annotated[Text, Option(help="block (default), or scattered: facts spread through a context.")] = None,
    anchor: Annotated[Text, Option(help="What stays in place: query (default) or source.")] = None,
    isolated: Annotated[bool, Option("--isolated", help="One source in each context. Slower.")] = False,
    decoys: Annotated[Number, Option(help="Other sources that each query faces (default 7).")] = None,
    seed: Annotated[Number, Option(help="Of the examples and the filler (default 0).")] = None,
    save_inputs: Annotated[bool, Option("--save-inputs", help="Keep each row's tokens in items.jsonl.")] = False,
    tokenizer: Annotated[Text, Option(help="A Hub id or folder, if not the model's own.")] = None,
    revision: Annotated[Text, Option(help="A branch, tag or commit on the Hub.")] = None,
    dtype: Annotated[Text, Option(help="float32 (default on a CPU), bfloat16 or float16.")] = None,
    device_map: Annotated[Text, Option(help="As in transformers, such as auto.")] = None,
    attn_implementation: Annotated[Text, Option(metavar="NAME", help="As in transformers, such as eager.")] = None,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = False,
    endpoint: Annotated[Text, Option(metavar="URL", help="An OpenAI-compatible server.")] = None,
    api_key_env: Annotated[
        Text, Option(metavar="NAME", help="The variable that holds its key. OPENAI_API_KEY goes only to OpenAI.")
    ] = None,
    api: Annotated[Text, Option(help="Its route: completions or chat. By default the first that answers.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the requests, the tokens and a prompt. Send nothing.")
    ] = False,
    price: Annotated[Text, Option(metavar="IN/OUT", help="Of a million tokens, for --dry-run.")] = None,
    concurrency: Annotated[Number, Option(help="Requests at once (default 4).")] = None,
    retries: Annotated[Number, Option(help="Of a failed request (default 4).")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for a request (default 120).")] = None,
    max_new_tokens: Annotated[Number, Option(help="For a request; by default just past the answer.")] = None,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Find how far back a pretrained model still recalls. Repeat it to continue."""
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise UsageError(f"--fail-under {fail_under:g}: a score is a number from 0 to 1, such as 0.9.")
    if price is not None and not dry_run:
        raise UsageError("--price does nothing without --dry-run. Add that, or remove it.")
    from ..commands.probe import folder_for
    from ..metrics.summary import reaches

    own = ("models", "out", "fail_under", "dry_run", "price", "quiet")
    options = {key: value for key, value in context.params.items() if key not in own and value not in (None, ())}
    if dry_run:
        from ..commands.probe_cost import estimate_probe

        print_probe_cost(estimate_probe(models, options, price, progress=not quiet))
        return
    results = eval_harness.probe(models, out=out or folder_for(models, options), progress=not quiet, **options)
    print_results(results)
    short = [row for row in results.results.itertuples() if not reaches(row.exact_match, fail_under or 0)]
    if short:
        worst = min(short, key=lambda row: row.exact_match)
        where = f"{worst.model}, {worst.probe}, context {worst.context_length}, distance {worst.distance}"
        lowest = f"the lowest is {worst.exact_match:.2f} ({where})"
        say(f"Below --fail-under {fail_under:g} at {len(short)} distance(s); {lowest}.")
    raise typer.Exit(int(results.failed or bool(short)))
