"""`distgen probe` and `distgen explain`. A flag that is not given stays None, and the library has its default."""

import inspect
from typing import Annotated, Any

import typer
from typer import Argument, Option

import eval_harness

from ..errors import UsageError
from .options import Out, Quiet, reads_records, with_change_flags
from .output import print_estimate, print_results, say

Text = str | None
Number = int | None
Texts = list[str] | None


@with_change_flags
@reads_records
def probe(
    context: typer.Context,
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Hub ids or folders, or a server's names.")],
    probe: Annotated[Texts, Option(help="key_value (default), one of `distgen list`, all, or a YAML file.")] = None,
    plugin: Annotated[Texts, Option(metavar="FILE", help="A Python file that registers a probe.")] = None,
    context_length: Annotated[Texts, Option(help="Tokens in a row (default 1024). Several give a heat map.")] = None,
    distances: Annotated[Texts, Option(help="Such as 0,64,512 or 0-900:100. By default a grid that fits.")] = None,
    examples: Annotated[Number, Option(help="At each distance (default 64; 32 with --data or --repo).")] = None,
    out: Out = None,
    variant: Annotated[
        Texts,
        Option(
            metavar="[NAME:]KEY=VALUE,...",
            help="Also score the same examples with these settings changed, as in kv4:cache=int4. A key is the name of "
            "a flag, or model. Give it once for each variant.",
        ),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            metavar="X", help="Exit 1 unless a drop of more than X is ruled out at every distance of every variant."
        ),
    ] = None,
    fail_under: Annotated[float | None, Option(metavar="SCORE", help="Exit 1 if any distance scores less.")] = None,
    data: Annotated[Text, Option(help="Your own records, in place of a built-in probe.")] = None,
    audit: Annotated[Text, Option(metavar="DIR", help="An audit's folder, whose band is shaded.")] = None,
    chat: Annotated[bool, Option("--chat", help="Use the model's chat template.")] = False,
    filler: Annotated[Text, Option(help="prose, code, repeat, words, facts, or a text file (16 MiB).")] = None,
    shots: Annotated[Number, Option(help="Worked examples at the start, up to 16. By default the probe's.")] = None,
    layout: Annotated[Text, Option(help="block (default), or scattered: facts spread through a context.")] = None,
    anchor: Annotated[Text, Option(help="What stays in place: query (default) or source.")] = None,
    isolated: Annotated[bool, Option("--isolated", help="One source in each context. Slower.")] = False,
    decoys: Annotated[Number, Option(help="Other sources that each query faces (default 7).")] = None,
    seed: Annotated[Number, Option(help="Of the examples and the filler (default 0).")] = None,
    save_inputs: Annotated[bool, Option("--save-inputs", help="Keep each row's tokens in items.jsonl.")] = False,
    tokenizer: Annotated[Text, Option(help="A Hub id or folder, if not the model's own.")] = None,
    revision: Annotated[Text, Option(help="A branch, tag or commit on the Hub.")] = None,
    dtype: Annotated[Text, Option(help="float32 (default on a CPU), bfloat16 or float16. On a GPU, as stored.")] = None,
    device_map: Annotated[Text, Option(help="As in transformers, such as auto.")] = None,
    attn_implementation: Annotated[Text, Option(metavar="NAME", help="As in transformers, such as eager.")] = None,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = False,
    endpoint: Annotated[Text, Option(metavar="URL", help="An OpenAI-compatible server.")] = None,
    api_key_env: Annotated[
        Text, Option(metavar="NAME", help="The variable that holds its key. OPENAI_API_KEY goes only to OpenAI.")
    ] = None,
    api: Annotated[
        Text,
        Option(help="The route, completions or chat. The default is completions, if that answers and has a tokenizer."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the rows, tokens, memory and a prompt. Send nothing.")
    ] = False,
    price: Annotated[Text, Option(metavar="IN/OUT", help="Of a million tokens, for --dry-run.")] = None,
    concurrency: Annotated[Number, Option(help="Requests at once (default 4).")] = None,
    retries: Annotated[Number, Option(help="Of a failed request (default 4).")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for each 256 tokens of a reply (default 120).")] = None,
    max_new_tokens: Annotated[
        Number, Option(help="The most tokens in a reply. By default a reply that needs more gets up to 8,192.")
    ] = None,
    quiet: Quiet = False,
    **added_flags: Any,  # by the two decorators. Like all others, they are read from `context.params`
) -> None:
    """Find how far back a pretrained model still recalls. Repeat it to continue."""
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise UsageError(f"--fail-under {fail_under:g}: a score is a number from 0 to 1, such as 0.9.")
    from ..analysis.summary import reaches
    from ..commands.probe import folder_for
    from ..storage.manifests import line_of

    options = _options(context)
    if dry_run:
        from ..commands.dry_run import estimate_probe
        from ..probing.variants import parse_variants
        from ..studies.plugins import load_plugins

        load_plugins(plugin or ())
        print_estimate(estimate_probe(models, parse_variants(options, variant), price, progress=not quiet))
        return
    folder = out or folder_for("probe", models, options | ({"variant": variant} if variant else {}))
    results = eval_harness.probe(models, variants=variant, max_drop=max_drop, out=folder, progress=not quiet, **options)
    print_results(results)
    short = [row for row in results.results.itertuples() if not reaches(row.exact_match, fail_under or 0)]
    if short:
        worst = min(short, key=lambda row: row.exact_match)
        line = line_of(str(worst.model), str(worst.variant))
        where = f"{line}, {worst.probe}, context {worst.context_length}, distance {worst.distance}"
        lowest = f"the lowest is {worst.exact_match:.2f} ({where})"
        say(f"Below --fail-under {fail_under:g} at {len(short)} distance(s); {lowest}.")
    raise typer.Exit(int(results.failed or bool(short)))


def _options(context: typer.Context) -> dict[str, Any]:
    """Give the flags that are keywords of the library's function."""
    if context.params["price"] is not None and not context.params["dry_run"]:
        raise UsageError("--price does nothing without --dry-run. Add that, or remove it.")
    own = ("models", "out", "variant", "max_drop", "fail_under", "heads", "dry_run", "price", "quiet")
    return {key: value for key, value in context.params.items() if key not in own and value not in (None, ())}


def _with_the_flags_of_probe(command: Any) -> Any:
    """Those that the conditions of an explanation set are left out."""
    own, shared = (dict(inspect.signature(each).parameters) for each in (command, probe))
    left_out = ("flags", "variant", "max_drop", "fail_under", "audit", "layout", "anchor", "isolated")
    kept = [each for name, each in (shared | own).items() if name not in left_out]
    command.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in kept])
    return command


@_with_the_flags_of_probe
def explain(
    context: typer.Context,
    context_length: Annotated[Texts, Option(help="Tokens in a full row (default 1024).")] = None,
    distances: Annotated[Texts, Option(metavar="NEAR,FAR", help="By default the nearest and the farthest.")] = None,
    heads: Annotated[bool, Option("--heads", help="Find the heads that read the source, and switch them off.")] = False,
    **flags: Any,
) -> None:
    """Tell why a model misses: the task, competition, length or distance. Repeat it to continue."""
    from ..commands.dry_run import estimate_probe
    from ..commands.explain import explanation_variants
    from ..commands.probe import folder_for
    from ..studies.plugins import load_plugins

    models, options, progress = flags["models"], _options(context), not flags["quiet"]
    if flags["dry_run"]:
        load_plugins(flags["plugin"] or ())
        variants = explanation_variants(options, heads=heads)
        print_estimate(estimate_probe(models, variants, flags["price"], progress=progress))
        return
    folder = flags["out"] or folder_for("explain", models, options)
    found = eval_harness.explain(models, heads=heads, out=folder, progress=progress, **options)
    print_results(found)
    raise typer.Exit(int(found.failed))
