"""Which of a user's records are probed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...errors import UsageError
from ...records.record import Record
from ...records.sample import Sample
from ...text.tokens import Tokens
from .code_text import writer_for
from .record_text import RecordWriter

if TYPE_CHECKING:
    from .options import ProbeOptions

ROWS_VERSION = 2  # rows of records are paired only with those of the same version
_TOO_LONG = "need more than half of the context"


@dataclass(frozen=True)
class Selection:
    """The same records for every model and context length."""

    examples: list[Record]
    pool: list[Record]  # what filler and worked examples come from
    facts: dict[str, Any]  # how many records there are, and why some were left out
    wants_look_alikes: bool = False  # as decoys, in place of short sentences


def fitting_records(sample: Sample, readers: Sequence[Tokens], options: "ProbeOptions", length: int) -> Selection:
    """The first records of the sample that leave half of the context free, in every model's tokens."""
    pool, chosen = sample.records, list[Record]()
    writers = [writer_for(tokens, pool, options) for tokens in readers]
    total, usable = sample.statuses.total(), sum(sample.statuses[status] for status in ("ok", "repeated", "elsewhere"))
    unfit = Counter({"have no source": total - usable})
    has_one_context = len({record.context for record in pool}) == 1
    for record in pool:
        if len(chosen) == options.examples:
            break
        if why := _why_unfit(record, writers, length, is_alone=has_one_context):
            unfit[why] += 1
        else:
            chosen.append(record)
    left_out = dict(+unfit)
    if not chosen:
        reasons = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
        fix = (
            "Raise --context-length, or lower --shots"
            if unfit[_TOO_LONG]
            else "Give more varied records, with their sources"
        )
        raise UsageError(f"none of the {total:,} records can be probed at context length {length}: {reasons}. {fix}.")
    facts = {
        "data": sample.name,
        "records": total,
        "left_out": left_out,
        "examples": len(chosen),
        "rows_version": ROWS_VERSION,
    }
    return Selection(
        chosen, pool, facts | {"reading": "; ".join(filter(None, [str(chosen[0].reading), sample.notice]))}
    )


def _why_unfit(record: Record, writers: Sequence[RecordWriter], length: int, *, is_alone: bool) -> str | None:
    if record.has_parts:
        return "need several answers at once"
    found = [pieces for writer in writers if (pieces := writer.pieces(record))]
    if len(found) < len(writers):
        shared = "share their answer or question with too many other records"
        return "are too few, since filler is made of other records' contexts" if is_alone else shared
    if not all(pieces.source and pieces.answer for pieces in found):
        return "have a source that the tokenizer drops"
    return _TOO_LONG if any(pieces.length > length // 2 for pieces in found) else None
