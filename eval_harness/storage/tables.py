"""CSV files in which text stays text: in a spreadsheet, and when it is read back."""

import csv
import io
import re
from collections.abc import Container, Iterable
from pathlib import Path

import pandas as pd

from ..errors import UsageError
from .columns import is_text
from .text import read_text

# A spreadsheet runs a cell that starts with one of =+-@ as a formula, unless an apostrophe comes first.
_RISKY = re.compile(r"'*[=+\-@\t\r]")
_FLAGS = {"true": True, "false": False, "": None}


def as_csv(table: pd.DataFrame) -> str:
    guarded = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool", "boolean"]):
        guarded[column] = [
            f"'{cell}" if isinstance(cell, str) and _RISKY.match(cell) else cell for cell in table[column]
        ]
    return guarded.to_csv(index=False, lineterminator="\n")


def read_table(path: Path, *, needs: Iterable[str] = (), texts: Container[str] = ()) -> pd.DataFrame:
    """Columns of names, of swept keys and those in `texts` come back as text, and the others as numbers or flags."""
    text = read_text(path, max_bytes=2**30)
    separator = max(",;\t", key=text.partition("\n")[0].count)
    try:
        table = pd.read_csv(io.StringIO(text), sep=separator, dtype=str, keep_default_na=False, skipinitialspace=True)
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise UsageError(f"{path} is not a table that distgen wrote: {error}") from None
    table = table.fillna("").rename(columns=str.strip).map(str.strip)
    table = table[(table != "").any(axis=1)].reset_index(drop=True)
    if missing := [column for column in needs if column not in table]:
        raise UsageError(f"{path}: the first line names no column '{missing[0]}'. Use the file as distgen wrote it.")
    for column in table:
        name, cells = str(column), table[column]
        lists_distances = (name, path.name) == ("unfinished", "summary.csv")
        if is_text(name) or name in texts or lists_distances:
            table[column] = cells.map(lambda cell: cell[1:] if cell[:1] == "'" and _RISKY.match(cell) else cell)
        elif cells.str.lower().isin(_FLAGS).all() and (cells != "").any():
            flags = cells.str.lower().map(_FLAGS).astype("boolean")
            table[column] = flags if flags.hasnans else flags.astype(bool)
        else:
            numbers = pd.to_numeric(cells, errors="coerce")
            if (bad := cells[numbers.isna() & (cells != "")]).size:
                raise UsageError(f"{path}, row {bad.index[0] + 2}: {name} is {bad.iloc[0]!r}, not a number like 0.95.")
            table[column] = numbers
    return table
