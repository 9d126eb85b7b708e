"""Training rows from a user's records, laid out as a probe's are: the source among look-alike decoys, in filler.

block:  opening  filler .. [decoy source decoy] .. filler ..  question answer      at any distance
near:   opening  filler ............... [decoy source decoy]  question answer      the same tokens, as a control
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from distgen_hf.tasks.task import Rows
from distgen_hf.training.distillation import LONGEST_ANSWER, Twins

from ..errors import UsageError
from ..probes.code_text import writer_for
from ..probes.layouts.record_block import choose_decoys
from ..probes.options import ProbeOptions
from ..probes.packing import Sentence, pack, total_length
from ..probes.probe import seeded
from ..probes.record_text import Pieces
from ..records.record import Record
from ..text.tokens import Ids, Tokens
from .records import in_turn
from .rows import Row, batch
from .spreading import GOLDEN

KINDS = ("block", "near")


class BlockRows:
    """Each row has at most `length` tokens, and is a pure function of the seed and its index."""

    def __init__(
        self, tokens: Tokens, records: Sequence[Record], kind: str, length: int, seed: int, shots: int | None
    ) -> None:
        self._tokens, self._kind, self._length, self._seed = tokens, kind, length, seed
        self.records = seeded(seed, "order").sample(records, len(records))
        self._writer = writer_for(tokens, records, ProbeOptions(seed=seed, shots=shots))

    def __call__(self, indices: Iterable[int]) -> Rows:
        rows = []
        for index in indices:
            record, pieces = self._fitting(index)
            rows.append(row := Row())
            row.read(self._prompt(record, pieces, index, len(pieces.answer + self._ending())))
            row.learn(pieces.answer + self._ending())
        return batch(rows)

    def twins(self, index: int) -> Twins:
        """Give the row's prompt, and that of a short row with its source alone and near. No answer is used."""
        record, pieces = self._fitting(index)
        near = pieces.opening + pieces.lead + pieces.source + pieces.tail + pieces.query
        return Twins(near, self._prompt(record, pieces, index, LONGEST_ANSWER), self._has_ended)

    def fits(self, record: Record, turn: int) -> bool:
        return self._pieces(record) is not None

    def _pieces(self, record: Record) -> Pieces | None:
        pieces = self._writer.pieces(record)
        return (
            pieces
            if pieces and pieces.answer and pieces.length + len(pieces.tail) < 3 * self._length // 4 - LONGEST_ANSWER
            else None
        )

    def _fitting(self, index: int) -> tuple[Record, Pieces]:
        for record in in_turn(self.records, self._seed, index):
            if pieces := self._pieces(record):
                return record, pieces
        raise UsageError(f"hardly any record fits a row of {self._length} tokens. Raise train.context_length.")

    def _prompt(self, record: Record, pieces: Pieces, index: int, answer_room: int) -> Ids:
        block = choose_decoys(self._writer.look_alikes, record, self._length)
        slot = seeded(self._seed, "slot", index).randint(0, len(block))
        block.insert(slot, Sentence(pieces.lead + pieces.source + pieces.tail))
        room = self._length - len(pieces.opening + pieces.query) - answer_room - total_length(block)
        before, after = self._writer.filler_without_decoys(replace(record, number=index), room)
        following = round((index + 0.5) * GOLDEN % 1 * room)
        leading, trailing = (
            pack(before, room - following, self._writer.padding),
            pack(after, following, self._writer.padding),
        )
        sentences = [*leading, *trailing, *block] if self._kind == "near" else [*leading, *block, *trailing]
        return pieces.opening + [token for sentence in sentences for token in sentence.ids] + pieces.query

    def _ending(self) -> Ids:
        """What follows a name in code is not a part of its record."""
        return [] if self._writer.asks_for_names else self._tokens.answer_end

    def _has_ended(self, answer: Ids) -> bool:
        text = self._tokens.answer_text(answer)
        is_over = not f"_{text}".isidentifier() if self._writer.asks_for_names else "\n" in text.lstrip()
        return is_over or answer[-1] in self._tokens.special_ids
