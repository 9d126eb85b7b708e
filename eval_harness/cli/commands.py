"""The subcommands. The library is imported inside them, so that `--help` is instant."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import eval_harness

from ..errors import UsageError
from ..storage.atomic import default_folder
from ..storage.json_files import short_hash
from .help import Command
from .options import Json, Out, Overrides, Quiet, StudyName, Trained, reads_records
from .output import conclude, print_estimate, print_list, print_results, say
from .probe import explain, locate, probe, tune
from .show import show

TrustsTokenizer = Annotated[
    bool,
    Option(
        "--trust-remote-code",
        help="Allow the tokenizer's repository to run its own Python code on this machine. By default that is refused.",
    ),
]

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
    tokenizer: Annotated[
        str, Option(metavar="NAME", help="The Hub id or folder of the tokenizer in whose tokens distances are counted.")
    ],
    data: Annotated[
        str | None,
        Argument(
            metavar="DATA",
            help="Your records or an agent's log, as a file, a folder or a Hub id. Leave it out with --repo.",
        ),
    ] = None,
    log: Annotated[
        bool | None,
        Option(
            "--log/--no-log",
            help="Read DATA as an agent's log with no labels, or as labelled records. By default, conversations are a "
            "log if fewer than one in ten end in a reply that occurs earlier in them.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="DATA",
            help="A second set of records, such as those of production, whose distances are compared with those of "
            "DATA.",
        ),
    ] = None,
    context_length: Annotated[
        int | None,
        Option(
            metavar="TOKENS",
            help="The context length of the probe that is advised, within which distances that no record has are "
            "listed. By default it holds nearly all of the distances, and is at least 1024.",
        ),
    ] = None,
    out: Out = None,
    against_split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The split of the dataset in --against. Without --against, this split of DATA is the second set of "
            "records.",
        ),
    ] = None,
    trust_remote_code: TrustsTokenizer = False,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Measure the distances in your own records, or how far back an agent reaches in its log."""
    options = {key: value for key, value in context.params.items() if key not in ("out", "quiet", "log")}
    options |= {} if log is None else {"log": log}  # a flag that is not given leaves the folder's name as it is
    folder = out or default_folder("audit", Path(data or "repo").stem, short_hash(sorted(options.items())))
    print_results(eval_harness.audit(out=folder, progress=not quiet, **options))


def compare(
    a: Annotated[
        Path,
        Argument(
            metavar="A",
            help="The baseline. It is a results folder, the folder of one run in it, or DIR:VARIANT for one of its "
            "variants.",
        ),
    ],
    b: Annotated[
        Path,
        Argument(
            metavar="B",
            help="The results that are compared with the baseline, named in the same way. Both must have been tested "
            "on the same rows.",
        ),
    ],
    max_drop: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Exit with 1 unless the scores rule out that B is worse than A by more than X at any distance. X is "
            "a share of the answers, such as 0.1. By default there is no such gate.",
        ),
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Say whether the results B are better or worse than the results A, on the same examples."""
    folder = out or Path("results", f"compare-{short_hash([str(a.resolve()), str(b.resolve())])}")
    conclude(eval_harness.compare(a, b, max_drop=max_drop, out=folder), as_json)


@reads_records
def spread(
    context: typer.Context,
    tokenizer: Annotated[
        str, Option(metavar="NAME", help="The Hub id or folder of the tokenizer in whose tokens distances are counted.")
    ],
    context_length: Annotated[
        int, Option(metavar="TOKENS", help="The most tokens that one training example may have.")
    ],
    out: Annotated[
        Path, Option(metavar="DIR", help="The output folder, in which the training set is written as train.jsonl.")
    ],
    data: Annotated[
        str | None,
        Argument(
            metavar="DATA", help="Your records, as a file, a datasets folder or a Hub id. Leave it out with --repo."
        ),
    ] = None,
    format: Annotated[
        str,
        Option(
            metavar="prompt|messages",
            help="The form of each training example: a prompt with a completion, or a list of chat messages.",
        ),
    ] = "prompt",
    copies: Annotated[
        int,
        Option(
            metavar="N",
            help="How many training examples are made of each record, each with its source at another distance.",
        ),
    ] = 1,
    seed: Annotated[
        int, Option(metavar="N", help="The random seed that draws the text between a source and its question.")
    ] = 0,
    trust_remote_code: TrustsTokenizer = False,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Write your records as a training set with the source at every distance."""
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
    jobs: Annotated[
        int | None,
        Option(
            metavar="N",
            help="How many runs train side by side. The default is one for each core. With GPUs it is four on each "
            "GPU if all runs are small and there are enough cores, and otherwise one on each.",
        ),
    ] = None,
    shard: Annotated[
        str | None,
        Option(
            metavar="I/N",
            help="Do only every Nth run, starting with the Ith, where I is from 0 to N-1. This shares a study among "
            "machines. By default all runs are done.",
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Time a few steps of each kind of run, and print how long the study would take on this machine. "
            "Nothing is written.",
        ),
    ] = False,
    quiet: Quiet = False,
) -> None:
    """Train and test the small models that a study describes, and write its report."""
    if dry_run:
        from ..commands.dry_run import estimate_study

        print_estimate(estimate_study(study, overrides, jobs=jobs, shard=shard, progress=not quiet))
        return
    results = eval_harness.run_study(study, overrides, out=out, jobs=jobs, shard=shard, progress=not quiet)
    print_results(results)
    raise typer.Exit(int(results.failed))


def check(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A Python file of yours that registers an encoding or a task.")
    ],
) -> None:
    """Test an encoding or a task of your own for the mistakes that would pass for results."""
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
    """Test a saved model, or all models of a study, on other rows or under another encoding."""
    folder = out or _folder_of_test("eval", model, overrides)
    print_results(eval_harness.evaluate_model(model, overrides, out=folder, progress=not quiet))


def inspect(
    model: Trained,
    overrides: Overrides = None,
    seen: Annotated[
        int | None,
        Option(
            metavar="DISTANCE",
            help="A distance that the model was trained on, at which its attention is drawn. The default is the "
            "middle of those.",
        ),
    ] = None,
    unseen: Annotated[
        int | None,
        Option(
            metavar="DISTANCE",
            help="A distance that the model was not trained on, at which its attention is drawn too. The default is "
            "the one with the lowest score.",
        ),
    ] = None,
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
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The folder in which the dataset is written. The default is data/STUDY."),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Write a study's tasks as a dataset that is ready for the Hub."""
    say(f"Dataset: {eval_harness.export_dataset(study, overrides, out=out, progress=not quiet)}", wrap=False)


def push(
    folder: Annotated[
        str,
        Argument(
            metavar="DIR",
            help="What to publish: the folder of a model, an adapter, a dataset or results, or the word metric for "
            "distgen's metric of the evaluate library.",
        ),
    ],
    repo_id: Annotated[
        str,
        Argument(
            metavar="REPO_ID",
            help="The repository on the Hub to publish to, such as owner/name. It is created if it does not exist.",
        ),
    ],
    private: Annotated[
        bool, Option("--private", help="Create the repository as private. By default a new one is public.")
    ] = False,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Check the folder and list the files that would be published, but upload nothing."),
    ] = False,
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
    folders: Annotated[
        list[Path],
        Argument(metavar="DIR...", help="The results folder to draw again, or several of one kind to draw together."),
    ],
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The folder in which the report is written. With one results folder that is the default, and with "
            "several this flag is needed.",
        ),
    ] = None,
    format: Annotated[
        str,
        Option(
            metavar="html|pdf|svg",
            help="With html, the report is one page. With pdf or svg, the folder paper gets figures in that format, "
            "and tables in LaTeX and Markdown.",
        ),
    ] = "html",
    lines: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="The variants or models that a paper's figures show, separated by commas. The default is all of them.",
        ),
    ] = None,
    width: Annotated[
        float | None,
        Option(
            metavar="INCHES",
            help="The width of a paper's figures, from 2 to 20 inches. The default is 3.25, which is one column of "
            "two.",
        ),
    ] = None,
    rename: Annotated[
        list[str] | None,
        Option(
            metavar="OLD=NEW",
            help="Another name for a variant or a model in a paper's figures and tables, as in rope=RoPE. It may be "
            "repeated.",
        ),
    ] = None,
    no_title: Annotated[
        bool, Option("--no-title", help="Leave the title out of a paper's figures. Several panels still have one each.")
    ] = False,
) -> None:
    """Draw a report again, or compare several results folders."""
    names = [name.strip() for name in lines.split(",")] if lines else []
    # The last = outside of brackets divides the names, as in "rope, seed=1=RoPE" and in "gpt2 (2)=Ours (k=8)".
    pairs = [re.fullmatch(r"(.+)=((?:[^=()]|\([^()]*\))+)", each) for each in rename or ()]
    if not all(pairs):
        raise UsageError("--rename takes a line's name and its new one, as in rope=RoPE.")
    new_names = {pair[1]: pair[2] for pair in pairs if pair}
    path = eval_harness.write_report(
        folders, out=out, format=format, lines=names, width=width, rename=new_names, no_title=no_title
    )
    say(f"Report: {path}", wrap=False)


def list_choices(
    plugin: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A Python file of yours, whose encodings, tasks and probes are listed too."),
    ] = None,
) -> None:
    """List the encodings, tasks, probes and shipped studies."""
    for kind, choices in eval_harness.catalog(plugin or ()).items():
        print_list(kind, choices.items())


_FOR_AN_LLM = {"probe": probe, "locate": locate, "explain": explain, "tune": tune, "audit": audit, "spread": spread}
_FOR_A_STUDY = {"check": check, "run": run, "eval": evaluate, "inspect": inspect, "dataset": dataset}
_FOR_RESULTS = {"compare": compare, "show": show, "report": report, "push": push, "list": list_choices}
for _name, _command in (_FOR_AN_LLM | _FOR_A_STUDY | _FOR_RESULTS).items():
    app.command(_name, cls=Command)(_command)  # type: ignore[type-var]
