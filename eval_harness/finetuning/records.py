"""Training rows from a user's records. Only the answers are learned, each with the token that ends it.

as_is:   its context  question answer
spread:  its context among other records' sentences, at any distance  question answer
packed:  several contexts  question answer  question answer ..          all of their questions, in any order

Contexts share a row only if none may hold a rival answer to another's question.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from distgen_hf.tasks.task import Rows

from ..errors import UsageError
from ..probes.probe import seeded
from ..records.record import Record
from ..records.rivals import Rivals
from ..text.tokens import Tokens
from . import prompts
from .rows import Row, batch
from .spreading import Spreader

KINDS = ("packed", "spread", "as_is")
TRIES = 64  # of records that turn out not to fit, before a row is given up


class RecordRows:
    """Each row has at most `length` tokens, and is a pure function of the seed and its index."""

    def __init__(self, tokens: Tokens, records: Sequence[Record], kind: str, length: int, seed: int) -> None:
        self._tokens, self._kind, self._length, self._seed = tokens, kind, length, seed
        self.records = seeded(seed, "order").sample(records, len(records))
        self._spreader = Spreader(tokens, records, length, seed)
        self._rivals = Rivals(records)
        self._by_context = defaultdict(list)
        for record in self.records:
            self._by_context[record.context].append(record)

    def __call__(self, indices: Iterable[int]) -> Rows:
        return batch([self._row(index) for index in indices])

    def fits(self, record: Record, turn: int) -> bool:
        """A record that does not is never trained on."""
        return self._alone(record, turn) is not None

    def _alone(self, record: Record, index: int) -> Row | None:
        asked = self._spreader.spread(record, index) if self._kind == "spread" else record
        return row if asked and len((row := self._write([asked])).ids) <= self._length else None

    def _row(self, index: int) -> Row:
        for record in in_turn(self.records, self._seed, index):
            if row := self._alone(record, index):
                return self._pack(record, index) if self._kind == "packed" and not record.question_first else row
        remedy = "" if self._kind == "spread" else ", or use train.rows=spread, which keeps only what fits of a context"
        raise UsageError(f"hardly any record fits a row of {self._length} tokens. Raise train.context_length{remedy}.")

    def _pack(self, first: Record, index: int) -> Row:
        rng, contexts, chosen, used = seeded(self._seed, "packing", index), set[str](), [first], 0
        for context in (record.context for record in (first, *in_turn(self.records, self._seed, index))):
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


def in_turn(records: Sequence[Record], seed: int, index: int) -> Iterator[Record]:
    """Yield the record whose turn it is, and then others that may stand in for it if it does not fit."""
    yield records[index % len(records)]
    yield from seeded(seed, "others", index).choices(records, k=TRIES)
