"""The tokens that a chat template puts between the texts of a log, which are a part of every real distance."""

from typing import NamedTuple

from ..text import messages
from ..text.template import Place, Template, Unrenderable
from ..text.tokens import Tokens
from .conversations import TOOL
from .logs import Text

_WORD, _OPENING, _CLOSING = "word", '{"path": "', '"}'  # The last two stand around the first in a call's arguments.
_TOOL = messages.tool("read_file", "Read a file.", {"path": "Its path."})
_CALL = messages.call("call00001", "read_file", {"path": _WORD})
_TURN = [
    messages.user(_WORD),
    messages.assistant("", [_CALL]),
    messages.result(_CALL["id"], _WORD),
    messages.assistant(_WORD),
]


class Framing(NamedTuple):
    """Counts of tokens. All but the first come on top of that one."""

    between_messages: int = 0
    before_arguments: int = 0  # with the name of the tool
    before_result: int = 0
    after_result: int = 0

    @classmethod
    def of(cls, tokens: Tokens) -> "Framing":
        """Measure them in one turn, as a probe would render it. A template that cannot show that turn adds nothing."""
        in_arguments = Place(1, len(_OPENING), len(_OPENING + _WORD), call=0)
        places = [in_arguments if message == 1 else Place(message, 0, len(_WORD)) for message in range(len(_TURN))]
        try:
            template = Template.choose(tokens, [_TOOL], [], [_TURN], as_text=False)
            question, argument, result, reply = (template.span_in_turn(_TURN, place) for place in places)
            usual = len(template.turn(_TURN)) - reply[1]
        except Unrenderable:
            return cls()
        return cls(
            between_messages=usual,
            before_arguments=argument[0] - question[1] - len(tokens.piece(_OPENING)) - usual,
            before_result=result[0] - argument[1] - len(tokens.piece(_CLOSING)) - usual,
            after_result=reply[0] - result[1] - usual,
        )

    def between(self, earlier: Text, later: Text) -> int:
        """Count the tokens between two texts that follow each other."""
        count = self.between_messages if later.message != earlier.message else 0
        count += self.before_arguments if later.is_arguments else 0
        count += self.before_result if later.role == TOOL else 0
        count += self.after_result if earlier.role == TOOL else 0
        return max(count, 0)
