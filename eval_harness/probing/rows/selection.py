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
from .record_turns import TurnWriter, has_turns

if TYPE_CHECKING:
    from .options import ProbeOptions

ROWS_VERSION = 2  # rows of records are paired only with those of the same version
_TOO_LONG = "need more than half of the context"
_FAR_FROM_ITS_END = "have more than a quarter of the context between their source and the end of its turn"


@dataclass(frozen=True)
class Selection:
    """The same records for every model and context length."""

    examples: list[Record]
    pool: list[Record]  # what filler and worked examples come from
    facts: dict[str, Any]  # how many records there are, and why some were left out
    wants_look_alikes: bool = False  # as decoys, in place of short sentences
    keeps_roles: bool = False  # its rows are conversations


def fitting_records(sample: Sample, readers: Sequence[Tokens], options: "ProbeOptions", length: int) -> Selection:
    """The first records of the sample that leave half of the context free, in every model's tokens."""
    pool, chosen = sample.records, list[Record]()
    keeps_roles = options.roles != "none" and options.layout == "block" and 2 * sum(map(has_turns, pool)) > len(pool)
    writers = [(TurnWriter if keeps_roles else writer_for)(tokens, pool, options) for tokens in readers]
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
            if unfit[_TOO_LONG] or unfit[_FAR_FROM_ITS_END]
            else "Give more varied records, with their sources"
        )
        fix += ", or join each conversation into one text with --roles none" if keeps_roles else ""
        raise UsageError(f"none of the {total:,} records can be probed at context length {length}: {reasons}. {fix}.")
    facts = {
        "data": sample.name,
        "records": total,
        "left_out": left_out,
        "examples": len(chosen),
        "rows_version": ROWS_VERSION,
    }
    facts["reading"] = "; ".join(filter(None, [str(chosen[0].reading), sample.notice]))
    return Selection(chosen, pool, facts, keeps_roles=keeps_roles)


def _why_unfit(record: Record, writers: Sequence[RecordWriter], length: int, *, is_alone: bool) -> str | None:
    if record.has_parts:
        return "need several answers at once"
    turn_writers = [writer for writer in writers if isinstance(writer, TurnWriter)]
    if turn_writers and not has_turns(record):
        return "have their source in a system prompt, or in their only message"
    found = [pieces for writer in writers if (pieces := writer.pieces(record))]
    if len(found) < len(writers):
        shared = "share their answer or question with too many other records"
        return "are too few, since filler is made of other records' contexts" if is_alone else shared
    if turn_writers:
        return _why_unfit_as_turns(record, turn_writers, length)
    if not all(pieces.source and pieces.answer for pieces in found):
        return "have a source that the tokenizer drops"
    return _TOO_LONG if any(pieces.length > length // 2 for pieces in found) else None


def _why_unfit_as_turns(record: Record, writers: Sequence[TurnWriter], length: int) -> str | None:
    found = [own for writer in writers if (own := writer.own_turns(record))]
    if len(found) < len(writers):
        return "have a source that the chat template does not show in one text"
    if any(own.length > length // 2 for own in found):
        return _TOO_LONG
    return _FAR_FROM_ITS_END if any(own.tail > length // 4 for own in found) else None
