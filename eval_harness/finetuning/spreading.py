"""A record with its source moved to a chosen distance.

others' sentences .. its own sentences [source] its own sentences .. others' sentences .. | question

It keeps all that its answer needs, and as many more of its own sentences as fit on either side. No sentence is cut, so
a distance is met only nearly.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..probing.rows.code_text import writer_for
from ..probing.rows.options import ProbeOptions
from ..probing.rows.packing import Sentence, choose
from ..records.needs import gather
from ..records.record import Record
from ..records.sentences import sentences
from ..text.tokens import Tokens
from .prompts import overhead

GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the span from 0 to 1 evenly, however many are taken


class Spreader:
    def __init__(self, tokens: Tokens, pool: Sequence[Record], context_length: int, seed: int) -> None:
        """Filler comes from the `pool`."""
        self._tokens, self._context_length = tokens, context_length
        self._writer = writer_for(tokens, pool, ProbeOptions(seed=seed, shots=0))

    def spread(self, record: Record, turn: int) -> Record | None:
        """Successive turns get distances all over the context. None if it does not fit, or has no harmless filler."""
        spans = sentences(record.context)
        context, (start, end), (low, high) = gather(record, spans)
        if context != record.context:
            spans = sentences(context)
        room = self._context_length - overhead(self._tokens, record)
        spare = room - self._count(f" {context[low:high]}")
        if spare < 0 or not self._writer.has_filler(record):
            return None
        tail = self._count(context[end:high])
        after = max(round((turn + 0.5) * GOLDEN % 1 * (spare + tail)) - tail, 0)

        last, kept_after = self._widen(context, high, (stop for _, stop in spans if stop > high), after)
        first, kept_before = self._widen(context, low, (at for at, _ in reversed(spans) if at < low), spare - after)
        filler_before, filler_after = self._writer.filler(replace(record, number=turn), room)
        leading = choose(filler_before, spare - after - kept_before)
        trailing = choose(filler_after, after - kept_after)
        while True:  # tokens may merge or split across a join, so the whole is counted again
            before = f"{self._text(leading)}{self._writer.joint}{context[first:start].lstrip()}".lstrip()
            text = before + context[start:last].rstrip() + self._text(trailing)
            if self._count(f" {text}") <= room:
                return replace(record, context=text, source=(len(before), len(before) + end - start), needs=())
            if not (leading or trailing):
                return None
            (leading or trailing).pop()

    def _widen(self, context: str, edge: int, further: Iterable[int], most: int) -> tuple[int, int]:
        """The farthest of the `further` edges that lies within `most` tokens, and the tokens up to it."""
        total = 0
        for near, far in itertools.pairwise(itertools.chain([edge], further)):
            if (length := self._count(" " + context[min(near, far) : max(near, far)].strip())) > most - total:
                break
            edge, total = far, total + length
        return edge, total

    def _count(self, text: str) -> int:
        return len(self._tokens.user_text(text))

    def _text(self, chosen: Sequence[Sentence]) -> str:
        return self._tokens.piece_text([token for sentence in chosen for token in sentence.ids])
