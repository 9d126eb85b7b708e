"""How many sources a packed test row shows. It is the same at every distance, or else far would be easier than near."""

from collections.abc import Sequence
from typing import Any

from distgen_hf.model.options import OptionError, require
from distgen_hf.tasks.episodic import FILL, EpisodeTask
from distgen_hf.tasks.task import Task

Sources = Any  # a number, FILL, or None


def testable_points(task: Task, band: Sequence[int], given: Sources) -> range:
    """What `all` stands for in a test. By default it stops where an earlier source still fits, if the band does."""
    if not isinstance(task, EpisodeTask) or not task.packs_episodes or given == FILL:
        return task.points
    if given is not None:
        _require_room(task, band, given, distance=0)
        return task.points_with(given, band)
    return task.points_with(2, band) if task.most_sources(band[-1], band) > 1 else task.points


def resolve_sources(task: Task, band: Sequence[int], tested: Sequence[int], given: Sources) -> Sources:
    """By default, the most that fit at the largest tested distance. None for rows that are not packed."""
    if not isinstance(task, EpisodeTask):
        if given is not None:
            raise OptionError("sources", f"applies to packed episodes, which {task.name} does not have. Remove it.")
        return None
    if not task.packs_episodes:
        require(given in (None, 1, FILL), "sources", given, f"1 with the layout {task.options.layout}")
        return None
    if given is None:
        return task.most_sources(tested[-1], band)
    if given != FILL:
        _require_room(task, band, given, distance=tested[-1])
    return given


def _require_room(task: EpisodeTask, band: Sequence[int], sources: int, distance: int) -> None:
    if sources > (most := task.most_sources(distance, band)):
        problem = f"{sources} do not fit a context of {task.context_length} at distance {distance}"
        raise OptionError("sources", f"{problem}. Use at most {most}, or nearer distances, or a longer context.")
