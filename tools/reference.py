"""Write docs/reference from the code: commands, settings, what there is to choose from, columns and exported names.

A setting's meaning is the comment beside it or just above it. Its allowed values come from its type.
"""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import typer
from pydantic import BaseModel

import distgen_hf
import eval_harness
from distgen_hf.model.positions import POSITIONS
from distgen_hf.tasks.task import TASKS
from eval_harness.cli import app
from eval_harness.pretraining.rows import Rivals
from eval_harness.probing.rows.probe import PROBES, Probe
from eval_harness.records.columns import SHAPES, USUAL
from eval_harness.storage.meanings import LABELS, MEANINGS
from eval_harness.studies.checks.contract import is_built_in
from eval_harness.studies.kinds.pretrained import Pretrained
from eval_harness.studies.schema import Eval, RunSettings, Train
from eval_harness.studies.tasks.corpus_keys import CorpusKeys

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
_CONSTANTS = {
    "ENCODINGS": "The class of each encoding, by its name.",
    "FILLER": "The token of an episode that stands for whatever its row is filled with.",
}
_NOT_SETTINGS = ("vocab_size", "use_cache", "trained_on", "format_version", "bos_token_id", "eos_token_id")
_NOT_SETTINGS += ("pad_token_id",)
_DEFINED = re.findall(r"^## (.+)", (FOLDER.parent / "ideas" / "words.md").read_text("utf-8").lower(), re.MULTILINE)
WORDS = [word for word in _DEFINED if word not in ("row", "item")]  # These have their everyday meanings too.
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_OF_A_STUDY = {
    "task.name": "The task that models are trained and tested on, from `distgen list`. The default is `full_copy`.",
    "task.probe": "The probe that a pretrained model, or one that is trained on task.corpus, is tested with, in place "
    "of a task of "
    "symbols. The flags that shape a probe's rows are keys here too, such as `task.decoys`.",
    "task.data": "Your own records that a pretrained model is trained and tested on, as `--data` takes them.",
    "task.repo": "A repository of code that a pretrained model is trained and tested on. Each example asks for a name "
    "that was defined earlier in a file, as with `--repo`.",
    "model.architecture": "A causal `model_type` of transformers, such as llama, which is built with random weights "
    "in place of distgen's model. The other keys under `model` are then those of its config.",
    "model.init_from": "The folder of a model that distgen trained, from whose weights training continues.",
    "variants": "Named sets of settings, each of which replaces the study's own in its runs. The first is the "
    "baseline.",
    "sweep": "Lists of values for settings, such as `seed: [0, 1, 2]`. Each variant is run with every combination.",
    "select": "A swept setting, such as train.learning_rate, whose best value on validation rows is reported for each "
    "variant. By default all values are reported.",
    "against": "A finished study's folder, or `leaderboard` for the shipped one. This study takes its settings, and "
    "is ranked among its variants.",
    "plugins": "Python files of yours that register encodings or tasks, relative to the study's file.",
    "sizes": "Named sets of changed settings that scale a study to a machine, such as `cpu` and `gpu`. `size=NAME` on "
    "the command line applies one.",
}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    escaped = ([_text(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def _text(words: str) -> str:
    """Keep angle brackets and stars as text, outside code."""
    parts = " ".join(words.split()).split("`")
    parts[::2] = [part.replace("<", "&lt;").replace("*", r"\*") for part in parts[::2]]
    return "`".join(parts)


def linked(sentences: str) -> str:
    """Link the first use of each of the project's own words, outside code and the names of flags and settings."""
    unlinked = set(WORDS)

    def link(found: re.Match[str]) -> str:
        if (word := found[1]) not in unlinked:
            return found[0]
        unlinked.remove(word)
        return f"[{found[0]}](../ideas/words.md#{word.replace(' ', '-')})"

    return re.sub(rf"`[^`]*`|(?<![\w.-])({'|'.join(WORDS)})s?(?![\w=-]|\.\w)", link, sentences)


def _code(names: Iterable[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def meaning(owner: type, name: str) -> str:
    for base in (each for each in owner.__mro__ if name in vars(each).get("__annotations__", {})):
        above, beside = re.search(rf"((?:^ +#.*\n)*)^ +{name}: (.*)", inspect.getsource(base), re.MULTILINE).groups()
        if comment := beside.partition("  # ")[2] or above.replace("# ", " "):
            return comment
    return ""


def settings_table(owner: type, prefix: str, left_out: Sequence[str] = ()) -> str:
    if issubclass(owner, BaseModel):
        fields = {name: (each.default, each.rebuild_annotation()) for name, each in owner.model_fields.items()}
    else:
        own = owner.__annotations__ if owner is distgen_hf.DistGenConfig else get_type_hints(owner)
        fields = {each.name: (each.default, own[each.name]) for each in dataclasses.fields(owner) if each.name in own}
    rows = [
        (f"`{prefix}{name}`", _default(default), ", ".join(_allowed(annotation)), linked(meaning(owner, name)))
        for name, (default, annotation) in fields.items()
        if name not in left_out
    ]
    return table(("key", "default", "allowed", "meaning"), rows) if rows else ""


def _allowed(annotation: Any) -> Iterator[str]:
    """Name the choices and the bounds that a type declares."""
    if annotation is bool:
        yield from ("`true`", "`false`")
    elif get_origin(annotation) is Literal:
        yield from (f"`{choice}`" for choice in get_args(annotation))
    elif get_origin(annotation) is Annotated:
        inner, *extras = get_args(annotation)
        yield from _allowed(inner)
        limits = [limit for extra in extras for limit in getattr(extra, "metadata", [extra])]
        bounds = [
            (words, getattr(each, key)) for each in limits for key, words in _BOUNDS.items() if hasattr(each, key)
        ]
        yield from (f"{words} {bound:,}" for words, bound in bounds if bound < 10**8)
    else:
        yield from (each for part in get_args(annotation) for each in _allowed(part))


def _default(value: Any) -> str:
    if value is None or value is dataclasses.MISSING or value in ("", {}):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "Bad input exits with 2. A failed run, check or gate, or an incomplete probe, exits with 1."
    yield "If a command that has an output folder is stopped, repeating it continues from what is saved."
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"## {name}", command.help, f"```bash\n{command.example}\n```")
        for title, flags in command.groups(typer.Context(command)).items():
            yield table((title, "meaning"), [(f"`{flag}`", linked(text)) for flag, text in flags])


def settings() -> Iterator[str]:
    yield "# Settings"
    yield "These are the keys of [a study](../guides/studies.md). Tasks and encodings add [options](choices.md)."
    yield table(("key", "meaning"), [(f"`{key}`", linked(text)) for key, text in _OF_A_STUDY.items()])
    yield settings_table(RunSettings, "", left_out=("task", "model", "train", "eval"))
    yield from ("## train", settings_table(Train, "train."), "## eval", settings_table(Eval, "eval."))
    yield from ("## model", settings_table(distgen_hf.DistGenConfig, "model.", _NOT_SETTINGS))
    yield from ("## A corpus", settings_table(CorpusKeys, "task."), settings_table(Rivals, "train.task."))
    yield from ("## A pretrained model", settings_table(Pretrained.Options, "model."))


def choices() -> Iterator[str]:
    yield "# Encodings, tasks, probes and studies"
    kinds = {
        "Encodings": (distgen_hf.ENCODINGS, "model.encoding_options."),
        "Positions": (POSITIONS, "model.position_options."),
        "Tasks": (TASKS, "task."),
    }
    for title, (registry, prefix) in kinds.items():
        yield f"## {title}"
        for name, kind in _built_in(registry).items():
            only = " It is for the causal model only." if getattr(kind, "causal_only", False) else ""
            yield from (f"### {name}", _text(inspect.cleandoc(kind.__doc__)) + only)
            yield settings_table(kind.Options, prefix)
    yield "## Probes"
    wordings = [
        (f"`{name}`", *_wording(kind), f"{kind.__doc__} Its default for `--shots` is {kind.shots}.")
        for name, kind in _built_in(PROBES).items()
    ]
    yield table(("probe", "source", "query", "task"), wordings)
    keys = [
        (f"`{name}`", _default(getattr(Probe, name, None)), linked(meaning(Probe, name)))
        for name in Probe.__annotations__
    ]
    yield from ("### The keys of a wording", table(("key", "default", "meaning"), keys))
    studies = eval_harness.catalog()["studies"]
    yield from ("## Studies", table(("study", "what it runs"), [(f"`{name}`", line) for name, line in studies.items()]))


def _built_in(registry: Mapping[str, Any]) -> dict[str, Any]:
    return {name: kind for name, kind in registry.items() if is_built_in(kind)}


def _wording(kind: type[Probe]) -> list[str]:
    return [f"`{template.strip()}`" for template in (kind.source, kind.cue)]


def columns() -> Iterator[str]:
    yield "# Columns"
    for title, meanings in {"In any table": LABELS, **MEANINGS}.items():
        rows = [(_code(names.split()), linked(text)) for names, text in meanings.items()]
        yield from (f"## {title}", table(("column", "meaning"), rows))
    yield from ("## In your own records", "Names take any letter case. These are the usual ones, best first.")
    yield table(("part", "columns"), [(part, _names(names)) for part, names in USUAL.items()])
    yield "A file with other names is read as the first of these layouts that fits."
    differences = [
        (shape.name, "; ".join(f"{part}: {_names(names)}" for part, names in shape.names.items())) for shape in SHAPES
    ]
    yield table(("layout", "columns"), [row for row in differences if row[1]])


def _names(choices: Sequence[str]) -> str:
    return _code("|".join(choices).split("|"))


def python() -> Iterator[str]:
    """The site's plug-in mkdocstrings puts each signature and docstring in place of its name."""
    yield "# Python"
    for package in (eval_harness, distgen_hf):
        yield f"## {package.__name__}"
        for name in sorted(package.__all__, key=str.lower):
            yield f"### {name}\n\n{_CONSTANTS[name]}" if name in _CONSTANTS else f"::: {package.__name__}.{name}"


def pages() -> dict[str, str]:
    mark = "<!-- `make docs` writes this page from the code. -->"
    return {
        f"{page.__name__}.md": "\n\n".join(filter(None, [*page(), mark])) + "\n"
        for page in (commands, settings, choices, columns, python)
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text, "utf-8")
