"""Training rows from a user's records. Only the answers are learned, each with the token that ends it.

as_is:   its context  question answer
spread:  its context among other records' sentences, at any distance  question answer
packed:  several contexts  question answer  question answer ..          all of their questions, in any order
block:   filler .. [decoy source decoy] .. filler ..  question answer   as in a probe, at any distance
near:    filler ............... [decoy source decoy]  question answer   the same tokens, as a control

Contexts share a row only if none may hold a rival answer to another's question.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from distgen_hf.tasks.task import Rows
from distgen_hf.training.distillation import LONGEST_ANSWER, Twins

from ..errors import UsageError
from ..probing.rows.code_text import writer_for
from ..probing.rows.layouts.records import choose_decoys
from ..probing.rows.options import ProbeOptions
from ..probing.rows.packing import Sentence, pack, total_length
from ..probing.rows.probe import seeded
from ..probing.rows.record_text import Pieces
from ..records.record import Record
from ..records.rivals import Rivals
from ..text.tokens import Ids, Tokens
from . import prompts
from .rows import Row, batch
from .spreading import GOLDEN, Spreader

BLOCK_KINDS = ("block", "near")
KINDS = (*BLOCK_KINDS, "packed", "spread", "as_is")
TRIES = 64  # of records that turn out not to fit, before a row is given up
T = TypeVar("T")


class RecordRows:
    """Each row has at most `length` tokens, and is a pure function of the seed and its index."""

    def __init__(
        self, tokens: Tokens, records: Sequence[Record], kind: str, length: int, seed: int, shots: int | None = None
    ) -> None:
        """`shots` are the worked examples that open a block's row."""
        self._tokens, self._kind, self._length, self._seed = tokens, kind, length, seed
        self.records = seeded(seed, "order").sample(records, len(records))
        if kind in BLOCK_KINDS:
            self._writer = writer_for(tokens, records, ProbeOptions(seed=seed, shots=shots))
        else:
            self._spreader, self._rivals = Spreader(tokens, records, length, seed), Rivals(records)
        self._by_context = defaultdict(list)
        for record in self.records:
            self._by_context[record.context].append(record)

    def __call__(self, indices: Iterable[int]) -> Rows:
        return batch([self._row(index) for index in indices])

    def twins(self, index: int) -> Twins:
        """Give a block's prompt, and that of a short row with its source alone and near. No answer is used."""
        record, pieces = self._first_that_fits(index, self._pieces)
        near = pieces.opening + pieces.lead + pieces.source + pieces.tail + pieces.query
        return Twins(near, self._prompt(record, pieces, index, LONGEST_ANSWER), self._has_ended)

    def fits(self, record: Record, turn: int) -> bool:
        """A record that does not is never trained on."""
        return (self._pieces(record) if self._kind in BLOCK_KINDS else self._alone(record, turn)) is not None

    def _row(self, index: int) -> Row:
        if self._kind not in BLOCK_KINDS:
            record, row = self._first_that_fits(index, functools.partial(self._alone, index=index))
            return self._pack(record, index) if self._kind == "packed" and not record.question_first else row
        record, pieces = self._first_that_fits(index, self._pieces)
        row, answer = Row(), pieces.answer + self._ending()
        row.read(self._prompt(record, pieces, index, len(answer)))
        row.learn(answer)
        return row

    def _first_that_fits(self, index: int, write: Callable[[Record], T | None]) -> tuple[Record, T]:
        for record in self._in_turn(index):
            if written := write(record):
                return record, written
        remedy = "Raise train.context_length"
        if self._kind in ("packed", "as_is"):
            remedy += ", or use train.rows=spread, which keeps only what fits of a context"
        raise UsageError(f"hardly any record fits a row of {self._length} tokens. {remedy}.")

    def _in_turn(self, index: int) -> Iterator[Record]:
        """Yield the record whose turn it is, and then others that may stand in for it if it does not fit."""
        yield self.records[index % len(self.records)]
        yield from seeded(self._seed, "others", index).choices(self.records, k=TRIES)

    def _alone(self, record: Record, index: int) -> Row | None:
        asked = self._spreader.spread(record, index) if self._kind == "spread" else record
        return row if asked and len((row := self._write([asked])).ids) <= self._length else None

    def _pack(self, first: Record, index: int) -> Row:
        rng, contexts, chosen, used = seeded(self._seed, "packing", index), set[str](), [first], 0
        for context in (record.context for record in (first, *self._in_turn(index))):
            if context in contexts:
                continue
            contexts.add(context)
            for record in self._by_context[context]:
                is_new = not record.question_first and all(self._can_share_a_row(record, each) for each in chosen)
                if is_new and (used := len(self._write([*chosen, record]).ids)) <= self._length:
                    chosen.append(record)
                elif is_new:
                    break
            if used > self._length and len(contexts) > 8:
                break
        return self._write(rng.sample(chosen, len(chosen)))

    def _can_share_a_row(self, one: Record, other: Record) -> bool:
        if one.context == other.context:
            return one.question != other.question
        return not self._rivals.may_answer(one.context, other) and not self._rivals.may_answer(other.context, one)

    def _write(self, asked: Sequence[Record]) -> Row:
        """Contexts are sorted, so that their order says nothing of the questions'."""
        tokens, row = self._tokens, Row()
        row.read(prompts.opening_ids(tokens, asked[0]))
        for context in sorted({record.context for record in asked}):
            row.read(tokens.user_text(f" {context.strip()}"))
        line_break = tokens.piece("\n")
        for record in asked:
            query = prompts.query_ids(tokens, record, ends_the_turn=record is asked[-1])
            ends_an_answer = 0 if record is asked[0] else len(line_break)  # a query starts with a line break
            row.learn(query[:ends_an_answer])
            row.read(query[ends_an_answer:])
            row.learn(prompts.answer_ids(tokens, record))
        row.learn(tokens.answer_end)
        return row

    def _pieces(self, record: Record) -> Pieces | None:
        """Give what a block's row holds of the record, if that leaves room for the decoys."""
        pieces, room = self._writer.pieces(record), 3 * self._length // 4 - LONGEST_ANSWER
        return pieces if pieces and pieces.answer and pieces.length + len(pieces.tail) < room else None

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
