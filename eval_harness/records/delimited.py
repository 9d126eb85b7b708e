"""CSV and TSV files. Every cell stays the text that it is."""

import csv
import itertools
from collections.abc import Iterator

from ..errors import UsageError, at_place
from .cells import MAX_CHARACTERS
from .columns import Columns, require_parts
from .record import Row
from .text import TextFile

HEADER_WITHIN = 30  # lines
SEPARATORS = ",;\t|"


def read_delimited(file: TextFile, columns: Columns) -> Iterator[Row]:
    first, separator, header = _find_header(file, columns)
    with at_place(f"{file.name}, line {first}"):
        require_parts(paths := columns.match(header).paths, header)
    used = {path[0] for path in paths.values()}
    last_used = max(place for place, name in enumerate(header) if used & {name, name.partition(".")[0]})
    quoted = separator != "\t" or _quotes_are_sound(file, first + 1, len(header))
    for line, cells in _rows(file, first + 1, separator, quoted=quoted):
        filled = [cell.strip() for cell in cells]
        if not any(filled) or filled == header:
            continue
        if any(filled[len(header) :]) or len(filled) <= last_used:
            count = f"{'more' if len(filled) > len(header) else 'fewer'} cells than the header's {len(header)}"
            raise UsageError(
                f"{file.name}, line {line}: has {count}. Put a cell that holds {separator!r} or a line break in "
                "double quotes, and remove any line that is not a record."
            )
        named = dict(zip(header, cells, strict=False))
        yield Row(f"line {line}", line / (file.line_count + 1), named)


def _find_header(file: TextFile, columns: Columns) -> tuple[int, str, list[str]]:
    """Of the first lines and the usual separators, the pair that gives the most known names, then the most cells."""
    candidates = [
        (number, separator, [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=separator))])
        for number, line in enumerate(itertools.islice(file.lines(), HEADER_WITHIN), 1)
        for separator in SEPARATORS
        if line.strip()
    ]
    if not candidates:
        raise UsageError(f"{file.name} holds no records.")
    best = max(candidates, key=lambda candidate: min(columns.recognised(candidate[2]), 3))
    return best if columns.recognised(best[2]) else max(candidates[: len(SEPARATORS)], key=lambda each: len(each[2]))


def _quotes_are_sound(file: TextFile, line: int, width: int) -> bool:
    """Spreadsheets quote the cells of a TSV file. Programs often do not, and then a quotation mark is text.

    Two such marks may pair up across lines by chance. That shows in every line being a whole row.
    """
    try:
        rows = _rows(file, line, "\t", quoted=True)
        spanning = sum(any("\n" in cell for cell in cells) for _, cells in rows)
    except UsageError:
        return False
    lines = filter(str.strip, itertools.islice(file.lines(), line - 1, None))
    return not (spanning and all(each.count("\t") == width - 1 for each in lines))


def _rows(file: TextFile, first_line: int, separator: str, *, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """From `first_line` on, each row's line and its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    lines, line = itertools.islice(file.lines(), first_line - 1, None), first_line
    reader = csv.reader(lines, delimiter=separator, quotechar='"' if quoted else None, strict=True)
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        raise UsageError(
            f"{file.name}, line {line}: a quote does not close at its cell's end, or a cell is past the limit of "
            f'{MAX_CHARACTERS:,} characters. Put the whole cell in quotes, and write a quotation mark in it as "".'
        ) from None
