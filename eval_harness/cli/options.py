"""Arguments that several subcommands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyName = Annotated[str, Argument(metavar="STUDY", help="A YAML file, or the name of a shipped study.")]
Trained = Annotated[str, Argument(metavar="MODEL", help="A folder or Hub id of a model trained with distgen.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as eval.distances=0-40:5.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The output folder; by default one under results/.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Split = Annotated[str | None, Option(help="Of a dataset folder or Hub id (default train).")]
Subset = Annotated[str | None, Option(help="Its config, if it has several.")]
Column = Annotated[str | None, Option(metavar="NAME", help="A column with no usual name, or a path such as docs.body.")]
QuestionFirst = Annotated[bool, Option("--question-first", help="In a prompt, the question precedes the context.")]
