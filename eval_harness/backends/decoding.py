"""What greedy decoding would have answered, from passes that are teacher-forced.

A pass gives the greedy answer up to the first token at which it leaves the forced one. What follows was conditioned on
tokens that the model would not have written. So wrong answers are forced again with a draft, as in
speculative decoding.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from torch import Tensor

from ..text.rows import Branch
from ..text.tokens import Ids
from .passes import Forward


def greedy_answers(
    forward: Forward, branches: Sequence[Branch], logits: Sequence[Tensor], candidates: list[Ids], passes: int
) -> list[Ids]:
    """As many tokens as each right answer has, or as many as `passes` more passes settle. Each settles at least one."""
    settled: list[Ids] = [[] for _ in branches]
    forced = dict(enumerate(branches))
    for left in range(passes, -1, -1):
        drafts = {}
        for (index, branch), each in zip(forced.items(), logits, strict=True):
            guess = settled[index] + each[len(settled[index]) :].argmax(dim=-1).tolist()
            settled[index] = up_to_first_difference(guess, branch.answer)
            # Nobody reads a control's wrong answer, so it is decoded only if it may yet be another right one.
            is_wanted = branch.distance is not None or branch.other_answers
            if is_wanted and len(settled[index]) < len(guess):
                drafts[index] = replace(branch, answer=_draft(settled[index], guess, candidates))
        if not drafts or not left:
            break
        forced, logits = drafts, forward(list(drafts.values()))
    return settled


def completed(forward: Forward, branch: Branch, answer: Ids, candidates: Iterable[Ids]) -> Ids:
    """`answer`, or a longer candidate that starts with it, if the model would go on to write all of that."""
    for candidate in candidates:
        if len(candidate) > len(answer) and candidate[: len(answer)] == answer:
            (logits,) = forward([replace(branch, answer=candidate)])
            if logits[len(answer) :].argmax(dim=-1).tolist() == candidate[len(answer) :]:
                return candidate
    return answer


def continuations(
    forward: Forward, branches: Sequence[Branch], begun: Sequence[Ids], is_enough: Callable[[Branch, Ids], bool]
) -> list[Ids]:
    """What greedy decoding writes after each branch's answer, from its `begun` tokens on, until that is enough."""
    written = [list(ids) for ids in begun]
    while unsettled := [index for index, branch in enumerate(branches) if not is_enough(branch, written[index])]:
        forced = [with_next_token(branches[index], written[index]) for index in unsettled]
        for index, logits in zip(unsettled, forward(forced), strict=True):
            written[index].append(int(logits[-1].argmax()))
    return written


def with_next_token(branch: Branch, after: Sequence[int] = ()) -> Branch:
    """With a placeholder at the end of its answer, so that the last logits are those of the token that follows."""
    return replace(branch, answer=[*branch.answer, *after, branch.answer[-1]])


def up_to_first_difference(guess: Ids, forced: Ids) -> Ids:
    """With the token that differs."""
    differing = (place for place, (ours, theirs) in enumerate(zip(guess, forced, strict=True)) if ours != theirs)
    return guess[: next(differing, len(guess)) + 1]


def _draft(start: Ids, guess: Ids, candidates: list[Ids]) -> Ids:
    """An answer that starts like a decoy's value most often goes on like it."""
    return next((each for each in candidates if each[: len(start)] == start and len(each) == len(guess)), guess)
