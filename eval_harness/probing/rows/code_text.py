"""Records of code in one model's tokens. A row is whole definitions, and then the lines up to a use of one of them."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...errors import UsageError
from ...records.code.cells import BLANK_LINE
from ...records.code.names import folded, given_part, words_of
from ...records.record import Record
from ...records.similarity import Similarity
from ...text.tokens import Tokens
from .packing import Sentence
from .probe import seeded
from .record_text import Pieces, RecordWriter

if TYPE_CHECKING:
    from .options import ProbeOptions


class CodeWriter(RecordWriter):
    paddings = ("\n", " ")
    joint = BLANK_LINE
    asks_for_names = True

    def __init__(self, tokens: Tokens, pool: Sequence[Record], options: "ProbeOptions") -> None:
        if tokens.chat:
            raise UsageError("code is continued, and not asked in a chat. Leave --chat out, or use --api completions.")
        if options.shots:
            raise UsageError("--shots does nothing with code, which needs no worked examples. Remove it.")
        super().__init__(tokens, pool, options)
        self.shots = 0

    def pieces(self, record: Record) -> Pieces | None:
        """A token that holds any of the answer belongs to it, so the row has the tokens of its own text."""
        if not self.has_filler(record):
            return None
        text = BLANK_LINE + record.question + record.answer
        query, answer, _ = self._counter.cut(text, (len(text) - len(record.answer), len(text)))
        return Pieces(self.tokens.opening(""), [], self._definition(record), [], query, answer, ())

    def filler_without_decoys(self, record: Record, count: int) -> tuple[list[Sentence], list[Sentence]]:
        return self.filler(record, count)

    def decoys(self, record: Record, count: int) -> list[Sentence]:
        return self.look_alikes(record, count)

    def look_alikes(self, record: Record, count: int) -> list[Sentence]:
        """Names that start with the same word come first, and among those the ones that share the rarest words."""
        given = given_part(record.question)
        ranked = [self._pool[index] for index in self._similarity.ranked(_spelt_out(record))]
        ranked.sort(key=lambda other: (other.language != record.language, given_part(other.question) != given))
        fit = (other for other in ranked if _is_harmless(other, record) and _name(other) not in record.question)
        chosen = list(itertools.islice(fit, count))
        # A row that lacks room for all keeps the first ones.
        chosen.sort(key=lambda other: (given_part(other.question) != given, len(self._definition(other))))
        return [self._decoy(other, given) for other in chosen]

    @functools.cached_property
    def _similarity(self) -> Similarity:
        return Similarity(list(map(_spelt_out, self._pool)))

    def _decoy(self, other: Record, given: str) -> Sentence:
        ids = self._definition(other)
        return Sentence(ids, self._user_text(_name(other).removeprefix(given)), (0, len(ids)))

    def _definition(self, record: Record) -> list[int]:
        return self._user_text(BLANK_LINE + record.context)

    def _others(self, record: Record, among: Sequence[Record] = ()) -> Iterator[Sentence]:
        """Filler is in the record's language, and defines no name that starts like its own."""
        given, first = (
            given_part(record.question),
            seeded(self._seed, "filler", record.number).randrange(len(self._pool)),
        )
        for other in itertools.chain(self._pool[first:], self._pool[:first]):
            if (
                other.language == record.language
                and given_part(other.question) != given
                and _is_harmless(other, record)
            ):
                yield Sentence(self._definition(other))


def writer_for(tokens: Tokens, pool: Sequence[Record], options: "ProbeOptions") -> RecordWriter:
    return (CodeWriter if pool and pool[0].language else RecordWriter)(tokens, pool, options)


def _name(record: Record) -> str:
    return given_part(record.question) + record.answer


def _spelt_out(record: Record) -> str:
    return " ".join(words_of(_name(record)))


def _is_harmless(other: Record, record: Record) -> bool:
    return folded(record.answer) not in folded(other.context)
