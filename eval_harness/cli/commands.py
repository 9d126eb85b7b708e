"""The subcommands. The library is imported inside them, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import eval_harness

from ..storage.atomic import default_folder
from ..storage.json_files import short_hash
from .help import Command
from .options import Json, Out, Overrides, Quiet, StudyName, Trained, reads_records
from .output import conclude, print_estimate, print_list, print_results, say
from .probe import explain, locate, probe, tune
from .show import show

SPARE_TOKENS = 8  # for the special tokens that a trainer adds to a row
app = typer.Typer(
    help="Hold the context length fixed, move the source away from where it must be recalled, and see what breaks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@reads_records
def audit(
    context: typer.Context,
    tokenizer: Annotated[str, Option(metavar="NAME", help="A Hub id or folder, whose tokens are counted.")],
    data: Annotated[
        str | None, Argument(metavar="DATA", help="Records or an agent's log, as a file, a folder or a Hub id.")
    ] = None,
    log: Annotated[
        bool | None,
        Option(
            "--log/--no-log",
            help="Read DATA as an agent's log with no labels, or as labelled records. By default, conversations are a "
            "log if fewer than one in ten end in a reply that occurs earlier in them.",
        ),
    ] = None,
    against: Annotated[str | None, Option(metavar="DATA", help="More records, to compare with the band.")] = None,
    context_length: Annotated[
        int | None,
        Option(
            help="The context length of the probe that is advised, within which distances that no record has are "
            "listed. By default it holds nearly all of the distances, and is at least 1024."
        ),
    ] = None,
    out: Out = None,
    against_split: Annotated[str | None, Option(help="Of --against, or else of DATA.")] = None,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the tokenizer's own code.")] = False,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Measure the distances in your own records, or how far back an agent reaches in its log."""
    options = {key: value for key, value in context.params.items() if key not in ("out", "quiet", "log")}
    options |= {} if log is None else {"log": log}  # a flag that is not given leaves the folder's name as it is
    folder = out or default_folder("audit", Path(data or "repo").stem, short_hash(sorted(options.items())))
    print_results(eval_harness.audit(out=folder, progress=not quiet, **options))


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The baseline: a results folder, one run's, or DIR:VARIANT.")],
    b: Annotated[Path, Argument(metavar="B", help="Another, on the same rows.")],
    max_drop: Annotated[
        float | None, Option(metavar="X", help="Exit 1 unless a drop of more than X is ruled out at every distance.")
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Say whether B is better or worse than A, item by item."""
    folder = out or Path("results", f"compare-{short_hash([str(a.resolve()), str(b.resolve())])}")
    conclude(eval_harness.compare(a, b, max_drop=max_drop, out=folder), as_json)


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
    say("\nTo see their distances:")
    say(written.command, wrap=False)


def _folder_of_test(command: str, model: str, overrides: list[str] | None) -> Path:
    from ..studies.schema import model_name

    return default_folder(command, model_name(model), short_hash((model, overrides)))


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"distgen {version('distgen-hf')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, Option("--version", callback=_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def run(
    study: StudyName,
    overrides: Overrides = None,
    out: Out = None,
    jobs: Annotated[int | None, Option(help="Runs side by side; by default one a GPU, or else one a core.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Do every Nth run, from the Ith (0 to N-1).")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Time a few steps, and print the study's cost here.")] = False,
    quiet: Quiet = False,
) -> None:
    """Train, test and report a study. Repeat it to continue."""
    if dry_run:
        from ..commands.dry_run import estimate_study

        print_estimate(estimate_study(study, overrides, jobs=jobs, shard=shard, progress=not quiet))
        return
    results = eval_harness.run_study(study, overrides, out=out, jobs=jobs, shard=shard, progress=not quiet)
    print_results(results)
    raise typer.Exit(int(results.failed))


def check(file: Annotated[Path, Argument(metavar="FILE", help="A Python file with an encoding or a task.")]) -> None:
    """Test a plug-in for the mistakes that would pass for results."""
    checked = eval_harness.check(file)
    for name, fault in checked.faults.items():
        say(f"The {name} {fault} {fault.way_out}" if fault else f"The {name} passes.")
    raise typer.Exit(int(checked.failed))


def evaluate(
    model: Trained,
    overrides: Overrides = None,
    out: Out = None,
    quiet: Quiet = False,
) -> None:
    """Test a saved model, or all of a study's, on other rows."""
    folder = out or _folder_of_test("eval", model, overrides)
    print_results(eval_harness.evaluate_model(model, overrides, out=folder, progress=not quiet))


def inspect(
    model: Trained,
    overrides: Overrides = None,
    seen: Annotated[int | None, Option(help="The distance of the band to draw; by default its middle.")] = None,
    unseen: Annotated[int | None, Option(help="The one outside it; by default the worst.")] = None,
    out: Out = None,
    quiet: Quiet = False,
) -> None:
    """Show where a saved model's heads look, at seen and unseen distances."""
    folder = out or _folder_of_test("inspect", model, overrides)
    found = eval_harness.inspect_model(model, overrides, seen=seen, unseen=unseen, out=folder, progress=not quiet)
    for label, sentence in found.content().verdicts:
        say(f"{label}: {sentence}.")
    say(f"\nReport: {folder}/report.html", wrap=False)


def dataset(
    study: StudyName,
    overrides: Overrides = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The output folder; by default data/STUDY.")] = None,
    quiet: Quiet = False,
) -> None:
    """Write a study's tasks as a dataset that is ready for the Hub."""
    say(f"Dataset: {eval_harness.export_dataset(study, overrides, out=out, progress=not quiet)}", wrap=False)


def push(
    folder: Annotated[str, Argument(metavar="DIR", help="A model, adapter, dataset or results folder, or metric.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="Such as owner/name.")],
    private: Annotated[bool, Option("--private", help="Create the repository as private.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the files, but upload nothing.")] = False,
    run_code: Annotated[
        bool,
        Option("--run-code", help="Run a model's plug-in in a new process, to check that it gives the same logits."),
    ] = False,
) -> None:
    """Publish a model, dataset, metric or results folder as one commit."""
    pushed = eval_harness.push(folder, repo_id, private=private, dry_run=dry_run, run_code=run_code)
    print_list(pushed.kind, ((name, f"{size:,} bytes") for name, size in pushed.files.items()))
    say(f"Published: {pushed.url}" if pushed.url else f"Dry run: it loads, and these files would go to {repo_id}.")


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Results folders.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to draw; by default in the one folder.")] = None,
    format: Annotated[
        str, Option(help="html. Or pdf or svg, for a paper, with tables in LaTeX and Markdown.")
    ] = "html",
    lines: Annotated[str | None, Option(metavar="A,B", help="The variants or models in a paper's figures.")] = None,
    width: Annotated[float | None, Option(help="Of a paper's figures, in inches (default 3.25).")] = None,
) -> None:
    """Draw a report again, or compare several results folders."""
    names = [name.strip() for name in lines.split(",")] if lines else []
    say(f"Report: {eval_harness.write_report(folders, out=out, format=format, lines=names, width=width)}", wrap=False)


def list_choices(
    plugin: Annotated[list[Path] | None, Option(metavar="FILE", help="Also list what this file registers.")] = None,
) -> None:
    """List the encodings, tasks, probes and shipped studies."""
    for kind, choices in eval_harness.catalog(plugin or ()).items():
        print_list(kind, choices.items())


_FOR_AN_LLM = {"probe": probe, "locate": locate, "explain": explain, "tune": tune, "audit": audit, "spread": spread}
_FOR_A_STUDY = {"check": check, "run": run, "eval": evaluate, "inspect": inspect, "dataset": dataset}
_FOR_RESULTS = {"compare": compare, "show": show, "report": report, "push": push, "list": list_choices}
for _name, _command in (_FOR_AN_LLM | _FOR_A_STUDY | _FOR_RESULTS).items():
    app.command(_name, cls=Command)(_command)  # type: ignore[type-var]
