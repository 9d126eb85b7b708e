"""From a local model's logits to the scores of its rows: what it answers, and how likely the right answer is."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch

from ...analysis.mistakes import CUT_SHORT
from ...errors import Halted
from ...text.rows import Branch, Context, RowKey
from ...text.tokens import Ids, Tokens
from ..backend import Score
from ..grading import SPARE_TOKENS, grade_row
from . import passes
from .batches import Batch
from .decoding import (
    Extent,
    Reading,
    completed,
    continuations,
    greedy_answers,
    is_wrong_answer_read,
    readings,
    up_to_first_difference,
    with_next_token,
)
from .generating import Generated, generate
from .ways import Way

DECODING_PASSES, PLAIN_DECODING_PASSES = 16, 3  # for a wrong answer, after the one that scores it
_SENTENCE_END = re.compile(r"[.;!?)\n\u3002\uff01\uff1f\uff1b\u0964\u06d4]")


class RowScorer:
    """Scores the rows of one model, in the way that was chosen for it. `limit` is its longest row."""

    def __init__(self, model: Any, way: Way, tokens: Tokens, limit: int | None) -> None:
        self._model, self._way, self._tokens, self._limit = model, way, tokens, limit

    @torch.no_grad()
    def __call__(self, batch: Batch) -> dict[RowKey, Score]:
        """Give the score of each branch, by its key."""
        rows = [(context, branch) for context, branches in zip(*batch, strict=True) for branch in branches]
        if not self._way.scorer:
            return {branch.key: self._by_generating(context, branch) for context, branch in rows}
        by_key, scores = {branch.key: (context, branch) for context, branch in rows}, dict[RowKey, Score]()
        extended = Batch(batch.contexts, [list(map(with_next_token, branches)) for branches in batch.branches])
        for group, forward in self._way.scorer(self._model, extended):
            keys = [branch.key for branch in group]
            scores |= dict(zip(keys, self._by_teacher_forcing(forward, [by_key[key] for key in keys]), strict=True))
        return scores

    def _by_generating(self, context: Context, branch: Branch) -> Score:
        query = branch.query if self._way.feeds_query_through_cache else []
        prompt = context.row(branch)[: branch.answer_start - len(query)]

        def answer_with(steps: int, forced: Ids) -> Generated:
            def is_enough(ids: Ids) -> bool:
                return not forced and len(ids) > len(query) and self._is_settled(context, branch, ids[len(query) :])

            return generate(self._model, prompt, len(query) + steps, query + forced, is_enough).after(len(query))

        @functools.cache
        def right_answer() -> Reading:
            return readings([branch], [answer_with(length, forced=branch.answer).logits])[0]

        length = len(branch.answer)
        if not is_wrong_answer_read(branch) and right_answer().likeliest != branch.answer:
            written = up_to_first_difference(right_answer().likeliest, branch.answer)
            return self._score(context, branch, right_answer(), written)
        written, logits = answer_with(self._most_tokens(branch), forced=[])
        follows_right_tokens = len(written) >= length and written[: length - 1] == branch.answer[:-1]
        reading = readings([branch], [logits[:length]])[0] if follows_right_tokens else right_answer()
        return self._score(context, branch, reading, written)

    def _by_teacher_forcing(self, forward: passes.Forward, rows: Sequence[tuple[Context, Branch]]) -> list[Score]:
        def read(forced: Sequence[Branch]) -> list[Reading]:
            return readings(forced, forward(forced))

        contexts, branches = zip(*rows, strict=True)
        with_next = read(list(map(with_next_token, branches)))
        of_right_answers = [Reading(each.likeliest[:-1], each.logprobs[:-1]) for each in with_next]
        more_passes = PLAIN_DECODING_PASSES if self._way.scorer is passes.plain else DECODING_PASSES
        extent = Extent(more_passes, self._longest_wrong_answer, self._has_ended_its_line)
        answers = greedy_answers(read, contexts, branches, of_right_answers, extent)

        candidates: list[list[Ids]] = []
        for index, (context, branch) in enumerate(rows):
            if answers[index] == branch.answer:
                answers[index] = [*branch.answer, with_next[index].likeliest[-1]]
                candidates.append([])
            else:
                known = (*branch.other_answers, *context.candidates)
                candidates.append([ids for ids in known if len(ids) <= self._room(branch)])
        answers = completed(read, branches, answers, candidates)

        context_of = {branch.key: context for context, branch in rows}

        def is_enough(branch: Branch, written: Ids) -> bool:
            return not self._may_yet_turn_wrong(context_of[branch.key], branch, written)

        answers = continuations(read, branches, answers, is_enough)
        return list(map(self._score, contexts, branches, of_right_answers, answers))

    def _is_settled(self, context: Context, branch: Branch, written: Ids) -> bool:
        """Whether generation may stop. It goes as far as teacher forcing decodes, so that both grade the same text."""
        known = (branch.answer, *branch.other_answers, *context.candidates)
        if any(len(ids) > len(written) and ids[: len(written)] == written for ids in known):
            return False
        is_whole = len(written) >= self._longest_wrong_answer(branch) or self._has_ended_its_line(branch, written)
        is_whole = is_whole or written[: len(branch.answer)] == branch.answer
        return is_whole and not self._may_yet_turn_wrong(context, branch, written)

    def _may_yet_turn_wrong(self, context: Context, branch: Branch, written: Ids) -> bool:
        """A reply that is right so far is followed to the end of its sentence, since `7` may go on to be `742`."""
        if len(written) >= self._most_tokens(branch):
            return False
        text = self._reply(branch, written)
        if not (found := grade_row(text, context, branch, self._tokens)).is_right:
            return False
        if branch.is_name:
            return text.lstrip(" ") == found.answer
        if re.search(r"\d\.\Z", text):  # which may yet be a decimal point
            return True
        return not (_SENTENCE_END.search(self._as_text(written[-1:])) or self._has_ended_its_line(branch, written))

    def _most_tokens(self, branch: Branch) -> int:
        """The model's last position predicts one token more than it can read."""
        longest = max(map(len, (branch.answer, *branch.other_answers)))
        return int(min(longest + SPARE_TOKENS, self._room(branch) + 1))

    def _longest_wrong_answer(self, branch: Branch) -> int:
        """Free text may well be longer than the right answer, and still hold it."""
        if not branch.is_free_text:
            return len(branch.answer)
        return int(max(min(len(branch.answer) + SPARE_TOKENS, self._room(branch)), len(branch.answer)))

    def _has_ended_its_line(self, branch: Branch, written: Ids) -> bool:
        has_special_token = not self._tokens.special_ids.isdisjoint(written)
        return branch.is_free_text and (has_special_token or "\n" in self._as_text(written).lstrip())

    def _reply(self, branch: Branch, written: Ids) -> str:
        """Free text ends with its first line, unless it starts with a right answer of several lines."""
        text = self._as_text(written)
        starts_right = any(written[: len(ids)] == ids for ids in (branch.answer, *branch.other_answers))
        return text.lstrip().partition("\n")[0] if branch.is_free_text and not starts_right else text

    def _as_text(self, written: Ids) -> str:
        """A special token ends the answer, as a line break would."""
        plain = list(itertools.takewhile(lambda token: token not in self._tokens.special_ids, written))
        return self._tokens.piece_text(plain) + ("\n" if len(plain) < len(written) else "")

    def _room(self, branch: Branch) -> float:
        """The tokens that the model can read after the query."""
        return (self._limit or math.inf) - branch.answer_start

    def _score(self, context: Context, branch: Branch, reading: Reading, written: Ids) -> Score:
        """`reading` is that of the right answer, and `written` is the model's own answer."""
        if any(map(math.isnan, reading.logprobs)):
            raise Halted("its logits are NaN. If it is not in float32, try --dtype float32")
        total = max(sum(reading.logprobs), torch.finfo(torch.float32).min)  # JSON has no infinity
        right_tokens = sum(map(operator.eq, reading.likeliest, branch.answer))
        found = grade_row(self._reply(branch, written), context, branch, self._tokens)
        prediction = found.answer if found.is_right else self._wrong_prediction(branch, written)
        return Score("ok", found.is_right, total, right_tokens / len(branch.answer), prediction=prediction)

    def _wrong_prediction(self, branch: Branch, written: Ids) -> str:
        if self._has_ended_its_line(branch, written) or written[: len(branch.answer)] == branch.answer:
            return self._reply(branch, written).strip()
        is_cut = len(written) < self._longest_wrong_answer(branch)
        return self._tokens.answer_text(written) + (CUT_SHORT if is_cut else "")
