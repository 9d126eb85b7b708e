"""How many new tokens a server's reply gets. One that runs out of them is asked again with more."""

import re
from collections.abc import Callable

from .client import Refused, Reply

LONGER_LIMITS = (512, 2048, 8192)  # on new tokens, which are tried in turn
ENDLESS_FROM = 2048  # tokens. A reply that is still in a loop after so many is taken never to end
_LOOP_CHARACTERS = 200


class ReplyRoom:
    """The limits of one model's replies.

    It may not grow if the user has set the limit. If it `remembers`, every reply starts with the room that an earlier
    one needed, so that no prompt is paid for twice.
    """

    def __init__(self, *, may_grow: bool, remembers: bool) -> None:
        self._longer_limits = LONGER_LIMITS if may_grow else ()
        self._remembers = remembers
        self._loops_forever = False  # once the model has been seen to, its other loops need no more room
        self.needed = 0  # the largest of the longer limits that a reply needed to come to its end

    def ask(
        self,
        send: Callable[[int], Reply],
        new_tokens: int,
        lacked_room: Callable[[Reply], bool],
        *,
        refusal_is_final: bool,
    ) -> Reply:
        """Give the reply that had the most room. `send` takes the limit on new tokens."""
        first = self.first_limit(new_tokens)
        replies, refusals = [], []
        for limit in [first, *(limit for limit in self._longer_limits if limit > first)]:
            try:
                reply = send(limit)
            except Refused as refusal:  # the limit may be too large, or for OpenAI's thinking too small
                refusals.append(refusal)
                if refusal_is_final:
                    break
                continue
            replies.append(reply)
            if not lacked_room(reply):
                self.needed = max(self.needed, limit if limit > new_tokens else 0)
                break
            has_filled_the_context = reply.completion_tokens is not None and reply.completion_tokens < limit - 1
            self._loops_forever |= (limit >= ENDLESS_FROM or has_filled_the_context) and _is_in_a_loop(reply.text)
            if self.is_endless(reply.text):
                break
        if not replies:
            raise refusals[0]
        return replies[-1]

    def first_limit(self, new_tokens: int) -> int:
        return max(new_tokens, self.needed if self._remembers else 0)

    def is_endless(self, text: str) -> bool:
        return self._loops_forever and _is_in_a_loop(text)


def _is_in_a_loop(text: str) -> bool:
    """Whether its end has stood in it before, word for word. Numbers may differ, as in a list that counts on."""
    text = re.sub(r"\d+", "0", text)
    return text.count(text[-_LOOP_CHARACTERS:]) >= 2
