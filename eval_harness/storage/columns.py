"""Each column, declared once: its type, whether a comparison needs it, and whether it may be pushed.

A column of items that nobody has declared is stored and loaded as it is, and never pushed.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Column:
    name: str
    dtype: Any = None  # of pandas; None leaves that to it
    public: bool = False
    labels_a_curve: bool = False  # of a probe
    paired: bool = False  # `compare` keeps it
    always: bool = False  # a table of items has it, even if no item does


ITEM_COLUMNS: dict[str, Column] = {}


def declare(*columns: Column) -> None:
    """Add columns of items. The code that writes one may declare it in its own file."""
    ITEM_COLUMNS.update({column.name: column for column in columns})


declare(
    *(Column(name, public=True, labels_a_curve=True) for name in ("model", "probe", "context_length")),
    *(Column(name, public=True) for name in ("variant", "condition", "phase", "turn")),
    *(Column(name, "Int64", public=True) for name in ("distance", "length", "slot", "turns_between", "real_between")),
    Column("example", public=True, paired=True, always=True),
    Column("context_id", public=True, paired=True, always=True),
    Column("control", bool, public=True, always=True),
    Column("status", public=True, always=True),
    Column("exact_match", "boolean", public=True, paired=True, always=True),
    Column("logprob", float, public=True, always=True),
    Column("token_accuracy", float, always=True),
    Column("kept", "boolean", public=True),
    Column("f1", float, public=True),
    Column("block", "Int64", public=True, paired=True),
    Column("group", "Int64", public=True),
    Column("record_sha256", paired=True),
    *(Column(f"{kind}_tokens", public=True) for kind in ("sent", "prompt", "cached", "completion")),
    Column("answer", object, paired=True, always=True),
    Column("prediction", object, always=True),
    Column("mistake", object, public=True, always=True),
    Column("decoy", object, public=True, always=True),
    Column("decoy_distance", "Int64", public=True, always=True),
)
LABELS = [name for name, column in ITEM_COLUMNS.items() if column.labels_a_curve]

# In a CSV file these hold text, and so does a swept key, which has a dot. Any other holds numbers or flags.
_PUBLIC_TEXT = {
    *("run", "variant", "task", "encoding", "positions", "band", "tuned_on", "level", "measure", "wording", "dataset"),
    *("model", "probe", "prompt", "layout", "anchor", "filler", "exposed"),
    *("status", "verdict", "shape", "matters_more"),
    *("condition", "cause", "switched_off", "heads", "phase"),
}
_PRIVATE_TEXT = {"error", "a", "b", "file", "place", "question", "answer"}


def is_public_text(name: str) -> bool:
    return name in _PUBLIC_TEXT or "." in name


def is_text(name: str) -> bool:
    return is_public_text(name) or name in _PRIVATE_TEXT
