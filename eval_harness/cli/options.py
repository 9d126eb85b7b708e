"""Arguments that several subcommands take."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..changes.change import CHANGES

StudyName = Annotated[str, Argument(metavar="STUDY", help="A YAML file, or the name of a shipped study.")]
Trained = Annotated[str, Argument(metavar="MODEL", help="A folder or Hub id of a model that distgen trained.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as eval.distances=0-40:5.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The output folder; by default one under results/.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object, and nothing else.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
_COLUMNS = {
    "context": "The context's column, or a path such as docs.body.",
    "question": "The question's. If it is the context's too, that holds a whole prompt.",
    "answer": "The answer's, or a path such as answers.0.",
    "evidence": "That of the text which the answer rests on.",
}
_READING = {
    "repo": Annotated[str | None, Option(metavar="DIR", help="A folder of code, in place of a file of records.")],
    "split": Annotated[str | None, Option(help="Of a dataset folder or Hub id (default train).")],
    "subset": Annotated[str | None, Option(help="Its config, if it has several.")],
    **{f"{part}_column": Annotated[str | None, Option(metavar="NAME", help=text)] for part, text in _COLUMNS.items()},
    "question_first": Annotated[
        bool, Option("--question-first", help="In a prompt, the question precedes the context.")
    ],
}


def reads_records(command: Any) -> Any:
    """Give a command the flags that say how to read records, in place of its `**` parameter."""
    *own, _ = inspect.signature(command).parameters.values()
    for name, annotation in _READING.items():
        default = False if name == "question_first" else None
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    command.__signature__ = inspect.Signature(own)
    return command


def with_change_flags(command: Any) -> Any:
    """Give a command a flag for each change to a model or to its rows."""
    own = list(inspect.signature(command).parameters.values())
    for key, kind in CHANGES.items():
        annotation = Annotated[str | None, Option(metavar=kind.values, help=kind.__doc__)]
        own.append(inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__signature__ = inspect.Signature(own)
    return command
