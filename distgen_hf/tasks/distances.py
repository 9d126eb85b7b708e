"""Sets of distances as people write them: `20`, `15-25`, `0-200:10`, or a list of those."""

import re
from collections.abc import Iterable, Sequence

MAX_CONTEXT_LENGTH = 1 << 20
_PART = re.compile(r"(\d+)(?:\s*[-\u2013]\s*(\d+)(?:\s*:\s*(\d+))?)?", re.ASCII)
_THOUSANDS = re.compile(r"(?<!\d)[1-9]\d{0,2},0\d\d(?!\d)")  # 1,500 may be two numbers, but 1,024 is not
_FORMS = "Write 20, 15-25, 0-200:10 (with a step), largest, a list of those, or all."


class SpellingError(ValueError):
    """`problem` is the message without its `advice`, for a caller that has better advice."""

    def __init__(self, problem: str, advice: str = _FORMS) -> None:
        super().__init__(f"{problem}. {advice}")
        self.problem = problem


def parse_distances(written: object, everything: Sequence[int] = ()) -> list[int]:
    """The sorted numbers that `written` stands for. `all` is `everything`, and `largest` its last."""
    parts = written if isinstance(written, list | tuple | range) else [written]
    for thousands in filter(None, (_THOUSANDS.search(str(part)) for part in parts)):
        problem = f"the comma in {thousands[0]} would make it two numbers"
        raise SpellingError(problem, f"Write {thousands[0].replace(',', '')}.")
    numbers: set[int] = set()
    for part in (piece.strip() for item in parts for piece in str(item).split(",")):
        if part.lower() in ("all", "largest"):
            numbers.update(everything if part.lower() == "all" else everything[-1:])
            continue
        if not (match := _PART.fullmatch(part)):
            raise SpellingError(f"cannot read {part!r}")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first:
            raise SpellingError(f"{part!r} runs backwards", f"Write {last}-{first}.")
        if step == 0:
            raise SpellingError(f"{part!r} has a step of 0")
        if last > MAX_CONTEXT_LENGTH:
            raise ValueError(f"{last} is past the limit of {MAX_CONTEXT_LENGTH:,} tokens.")
        numbers.update(range(first, last + 1, step))
    if not numbers:
        raise SpellingError("is empty")
    return sorted(numbers)


def format_distances(numbers: Iterable[int]) -> str:
    """A short spelling that `parse_distances` reads back."""
    values, parts, start = sorted(set(numbers)), [], 0
    while start < len(values):
        end = min(start + 1, len(values) - 1)
        step = values[end] - values[start]
        while end + 1 < len(values) and values[end + 1] - values[end] == step:
            end += 1
        if step == 1:
            parts.append(f"{values[start]}-{values[end]}")
        elif end - start >= 3:
            parts.append(f"{values[start]}-{values[end]}:{step}")
        else:
            parts.append(str(values[start]))
            end = start
        start = end + 1
    return ",".join(parts)
