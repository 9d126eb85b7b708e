"""Raising `--examples` in a folder adds a *round*: more examples, beside rows that stay as they were scored."""

from typing import Any


def rounds_for(examples: int, manifest: dict[str, Any]) -> tuple[list[int], list[int]]:
    """The sizes of the rounds that the folder holds, and of those that it is to hold."""
    held = manifest.get("rounds") or [curve["examples"] for curve in manifest.get("curves", [])[:1]]
    if not held or examples < sum(held):
        return [], [examples]
    return held, held if examples == sum(held) else [*held, examples - sum(held)]
