"""What greedy decoding would have answered, from passes that are teacher-forced.

A pass gives the greedy answer up to the first token at which it leaves the forced one. What follows was conditioned on
tokens that the model would not have written. So wrong answers are forced again with a draft, as in
speculative decoding.
"""

from collections.abc import Iterable, Sequence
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
            if len(settled[index]) < len(guess):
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


def up_to_first_difference(guess: Ids, forced: Ids) -> Ids:
    """With the token that differs."""
    differing = (place for place, (ours, theirs) in enumerate(zip(guess, forced, strict=True)) if ours != theirs)
    return guess[: next(differing, len(guess)) + 1]


def _draft(start: Ids, guess: Ids, candidates: list[Ids]) -> Ids:
    """An answer that starts like a decoy's value most often goes on like it."""
    return next((each for each in candidates if each[: len(start)] == start and len(each) == len(guess)), guess)
