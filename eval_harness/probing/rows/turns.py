"""Turns in one model's tokens, and the contexts that are made of them."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...text.messages import Message
from ...text.rows import Branch, Context, Conversation, Question, Span
from ...text.template import Template
from ...text.tokens import Ids
from .packing import total_length


class Fact(NamedTuple):
    value: Ids
    span: Span  # of the text that holds it, within its turn


class Turn(NamedTuple):
    """A message of the user with all that answers it, or the opening of a row."""

    messages: list[Message]
    ids: Ids
    facts: tuple[Fact, ...] = ()
    is_real: bool = False  # it is filler from the user's own material


class Asked(NamedTuple):
    question: Question
    query: Ids
    answer: Ids
    other_answers: tuple[Ids, ...] = ()
    is_free_text: bool = False


class Draft(NamedTuple):
    """One row, before it is given a context."""

    example: int
    turns: list[Turn]  # from the opening on
    asked: Asked
    source: tuple[int, Fact] | None = None  # with the index of its turn. A control has none
    slot: int | None = None


def contexts_of(
    template: Template, drafts: Iterable[Draft], length: int, block: int | None = None, *, has_real_filler: bool
) -> list[Context]:
    """Give rows of this length. Drafts that follow each other share a context if the turns of one begin the next.

    No model reads what follows an answer, so that part of a row is padding.
    """
    groups: list[list[Draft]] = []
    for draft in drafts:
        if not groups or draft.turns[: len(groups[-1][-1].turns)] != groups[-1][-1].turns:
            groups.append([])
        groups[-1].append(draft)

    contexts: list[Context] = []
    for group in groups:
        turns = group[-1].turns
        ends = list(itertools.accumulate(len(turn.ids) for turn in turns))
        conversation = Conversation(template, [turn.messages for turn in turns], ends)
        branches = [_branch(draft, has_real_filler=has_real_filler) for draft in group]
        context = Context(len(contexts), [], branches, [], [], True, block, conversation)
        for turn in turns:
            context.candidates.extend(fact.value for fact in turn.facts)
            context.spans.extend(_shifted(fact.span, len(context.ids)) for fact in turn.facts)
            context.ids.extend(turn.ids)
        context.ids.extend(template.tokens.piece(" -")[-1:] * (length - context.row_length))
        contexts.append(context)
    return contexts


def require_whole(contexts: Sequence[Context]) -> None:
    """Check the first and the last of these rows against the template's rendering of their whole conversation."""
    for context, branch in ((contexts[0], contexts[0].branches[0]), (contexts[-1], contexts[-1].branches[-1])):
        assert context.conversation
        assert branch.question
        prompt = context.row(branch)[: branch.answer_start]
        context.conversation.template.require_whole(prompt, context.messages(branch), branch.question.cue)


def _branch(draft: Draft, *, has_real_filler: bool) -> Branch:
    cut, distance, span, columns = total_length(draft.turns), None, None, {}
    if draft.source:
        index, fact = draft.source
        span = _shifted(fact.span, total_length(draft.turns[:index]))
        distance = cut - span[1]
        # A source in the opening lies in the system prompt, so the opening's own turns lie between too.
        between = draft.turns[index + 1 :] if index else draft.turns
        columns["turns_between"] = sum(each["role"] == "user" for turn in between for each in turn.messages)
        if has_real_filler:
            columns["real_between"] = total_length([turn for turn in between if turn.is_real])
    question, query, answer, other_answers, is_free_text = draft.asked
    return Branch(
        draft.example,
        distance,
        span,
        cut,
        query,
        answer,
        other_answers,
        slot=draft.slot,
        is_free_text=is_free_text,
        question=question,
        columns=columns,
    )


def _shifted(span: Span, tokens: int) -> Span:
    return span[0] + tokens, span[1] + tokens
