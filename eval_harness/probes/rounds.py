"""Raising `--examples` in a folder adds a *round*: more examples, beside rows that stay as they were scored.

One layout of them all would not do, since an example's neighbours in a context depend on how many there are.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..text.rows import Context
from .arrangement import Arrangement
from .layout import Layout


def rounds_for(examples: int, manifest: dict[str, Any]) -> tuple[list[int], list[int]]:
    """The sizes of the rounds that the folder holds, and of those that it is to hold."""
    held = manifest.get("rounds") or [curve["examples"] for curve in manifest.get("curves", [])[:1]]
    if not held or examples < sum(held):
        return [], [examples]
    return held, held if examples == sum(held) else [*held, examples - sum(held)]


def arrange_rounds(layout: Layout, distances: Sequence[int], rounds: Sequence[int]) -> Arrangement:
    """Each later round has a seed of its own. Its examples and contexts are numbered on from those before it."""
    contexts, parts = list[Context](), list[Arrangement]()
    for number, size in enumerate(rounds):
        seed = f"{layout.options.seed}+{number}" if number else layout.options.seed
        options = layout.options.model_copy(update={"examples": size, "seed": seed})
        parts.append(Layout(layout.probe, options, layout.context_length).arrange(distances))
        for context in parts[-1].contexts:
            branches = [replace(each, example=each.example + sum(rounds[:number])) for each in context.branches]
            contexts.append(replace(context, number=len(contexts), branches=branches))
    return Arrangement(contexts, parts[0].decoys, all(part.paired for part in parts))
