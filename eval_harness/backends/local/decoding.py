"""What greedy decoding would have answered, from passes that are teacher-forced.

A pass gives the greedy answer up to the first token at which it leaves the forced one. What follows was conditioned on
tokens that the model would not have written. So wrong answers are forced again with a draft, as in
speculative decoding.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...text.rows import Branch, Context
from ...text.tokens import Ids

LOOKED_UP = 3  # of an answer's last tokens, by which its continuation is looked for in the context


class Reading(NamedTuple):
    """What the host needs of the logits at one forced answer. Both lists have an entry for each of its tokens."""

    likeliest: Ids
    logprobs: list[float]  # of the forced tokens


Read = Callable[[Sequence[Branch]], list[Reading]]


class Extent(NamedTuple):
    """How far a wrong answer is decoded."""

    passes: int  # after the one that scores it. Each settles at least one token
    length: Callable[[Branch], int]
    has_ended: Callable[[Branch, Ids], bool]


def readings(branches: Sequence[Branch], logits: Sequence[Tensor]) -> list[Reading]:
    """Reduce the logits on their device, so that the host waits for it once."""
    joined = torch.cat(list(logits)).float()
    forced = torch.tensor([[token] for branch in branches for token in branch.answer], device=joined.device)
    of_forced = joined.log_softmax(dim=-1).gather(1, forced)[:, 0]
    likeliest, logprobs = torch.stack([joined.argmax(dim=-1).float(), of_forced]).tolist()  # exact up to 16 million
    spans = itertools.pairwise([0, *itertools.accumulate(len(branch.answer) for branch in branches)])
    return [Reading(list(map(int, likeliest[start:stop])), logprobs[start:stop]) for start, stop in spans]


def greedy_answers(
    read: Read, contexts: Sequence[Context], branches: Sequence[Branch], first: Sequence[Reading], extent: Extent
) -> list[Ids]:
    """Each branch has its context in `contexts`, and the reading of its right answer in `first`."""
    settled: list[Ids] = [[] for _ in branches]
    forced, found = dict(enumerate(branches)), first
    for left in range(extent.passes, -1, -1):
        drafts = {}
        for (index, tried), reading in zip(forced.items(), found, strict=True):
            branch, length = branches[index], extent.length(branches[index])
            guess = settled[index] + reading.likeliest[len(settled[index]) :]
            answer = settled[index] = up_to_first_difference(guess, tried.answer)
            is_whole = answer == branch.answer or len(answer) >= length
            if is_wrong_answer_read(branch) and not is_whole and not extent.has_ended(branch, answer):
                drafts[index] = replace(branch, answer=_draft(answer, guess, contexts[index], branch, length))
        if not drafts or not left:
            break
        forced, found = drafts, read(list(drafts.values()))
    return settled


def is_wrong_answer_read(branch: Branch) -> bool:
    """Nobody reads a control's wrong answer, so that is decoded only if it may yet hold the right one."""
    return branch.distance is not None or branch.is_free_text


def completed(
    read: Read, branches: Sequence[Branch], begun: Sequence[Ids], candidates: Sequence[Iterable[Ids]]
) -> list[Ids]:
    """Keep each `begun` answer, unless the model would go on to write all of a longer one of its candidates."""
    answers = list(begun)
    untried = [
        [ids for ids in own if len(ids) > len(start) and ids[: len(start)] == start]
        for start, own in zip(begun, candidates, strict=True)
    ]
    while forced := {index: replace(branches[index], answer=own.pop(0)) for index, own in enumerate(untried) if own}:
        for (index, tried), reading in zip(forced.items(), read(list(forced.values())), strict=True):
            if reading.likeliest[len(begun[index]) :] == tried.answer[len(begun[index]) :]:
                answers[index], untried[index] = tried.answer, []
    return answers


def continuations(
    read: Read, branches: Sequence[Branch], begun: Sequence[Ids], is_enough: Callable[[Branch, Ids], bool]
) -> list[Ids]:
    """Go on with each branch's `begun` answer by greedy decoding, until that is enough."""
    written = [list(ids) for ids in begun]
    unsettled: Sequence[int] = range(len(branches))
    while unsettled := [index for index in unsettled if not is_enough(branches[index], written[index])]:
        forced = [with_next_token(replace(branches[index], answer=written[index])) for index in unsettled]
        for index, reading in zip(unsettled, read(forced), strict=True):
            written[index].append(reading.likeliest[-1])
    return written


def with_next_token(branch: Branch) -> Branch:
    """Put a placeholder at the end of its answer, so that the last logits are those of the token that follows."""
    return replace(branch, answer=[*branch.answer, branch.answer[-1]])


def up_to_first_difference(guess: Ids, forced: Ids) -> Ids:
    """Keep the guess up to the first token that differs from the forced ones, including that token."""
    differing = (place for place, (ours, theirs) in enumerate(zip(guess, forced, strict=True)) if ours != theirs)
    return guess[: next(differing, len(guess)) + 1]


def _draft(start: Ids, guess: Ids, context: Context, branch: Branch, length: int) -> Ids:
    """An answer most often goes on like the decoy's value, or else the place in the context, that it starts like."""
    for candidate in context.candidates:
        if candidate[: len(start)] == start and len(candidate) == length:
            return candidate
    following = _looked_up(start, context.ids[: branch.cut]) if branch.is_free_text else []
    return (start + (following or guess[len(start) :]) + start[-1:] * length)[:length]


def _looked_up(start: Ids, ids: Ids) -> Ids:
    """Give what follows the latest occurrence of as many of the last tokens as occur."""
    ends = [place + 1 for place, token in enumerate(ids) if token == start[-1]]
    for count in range(min(LOOKED_UP, len(start)), 0, -1):
        if found := [end for end in ends if ids[max(end - count, 0) : end] == start[-count:]]:
            return ids[found[-1] :]
    return []
