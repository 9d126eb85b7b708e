"""`distgen run --dry-run`: checking a study and timing it, without writing anything."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import UsageError
from ..progress import progress_bars
from ..runs.cost import Cost, estimate
from ..runs.plan import load_study
from ..runtime.ranks import Ranks, describe_device
from ..storage.atomic import StrPath
from ..study.settings import Overrides
from .run import check_launch, parse_shard, share_hardware


@dataclass(frozen=True)
class StudyCost:
    name: str
    costs: list[Cost]
    jobs: int
    device: str

    @property
    def seconds(self) -> float:
        """On the clock, if the jobs do not slow each other."""
        return sum(cost.seconds for cost in self.costs) / self.jobs


def time_study(
    study: StrPath | Mapping[str, Any],
    overrides: Overrides | None = None,
    *,
    jobs: int | None = None,
    shard: str | None = None,
    progress: bool = True,
) -> StudyCost:
    """The arguments are those of `run_study`."""
    index, count = parse_shard(shard)
    checked, ranks = load_study(study, overrides), Ranks(sharded=shard is not None)
    check_launch(checked, ranks, jobs)
    if ranks.size > 1:
        raise UsageError("--dry-run times one process. Start it without a launcher.")
    runs, all_threads = checked.runs[index::count], torch.get_num_threads()
    jobs, threads, gpus = share_hardware(ranks, jobs, len(runs))
    torch.set_num_threads(threads)
    try:
        with progress_bars(progress) as bars:
            costs = estimate(runs, lambda done, total: bars.show(checked.name, "timing", done, total))
    finally:
        torch.set_num_threads(all_threads)
    return StudyCost(checked.name, costs, min(jobs, gpus or all_threads), describe_device(ranks.device))
