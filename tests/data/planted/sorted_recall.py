"""Mistake: origins gives where each source token goes, not where each answer token comes from (the inverse
permutation), so attention is measured on the wrong tokens."""

from collections.abc import Sequence

from distgen_hf import DelayTask, register_task


@register_task("sorted_recall")
class SortedRecall(DelayTask):
    """Repeat the source in ascending order."""

    def solve(self, source: Sequence[int]) -> list[int]:
        return sorted(source)

    def origins(self, source: Sequence[int]) -> list[int]:
        order = sorted(range(len(source)), key=lambda index: source[index])
        return [order.index(index) for index in range(len(source))]
