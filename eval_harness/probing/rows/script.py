"""What is said in the conversation of a probe: its opening, its facts and its questions."""

import copy
from collections.abc import Iterator, Sequence

from ...text.messages import Message, Tool, assistant, system, user
from ...text.rows import Question
from ...text.template import Place
from .conversation_probes import ACKNOWLEDGED, ConversationProbe
from .probe import Payload, Probe, spaced

NOTE = "Note:"  # precedes a text that would otherwise start a message, so that its first word keeps its tokens
_REPLY = " DISTGENREPLY"  # parts a query into the user's question and the begun reply


class Script:
    """Any probe as a conversation. The user states each fact in a turn of its own, and later asks for one."""

    tools: Sequence[Tool] = ()
    in_system_prompt = False

    def __init__(self, probe: Probe) -> None:
        self.probe, self._text = probe, probe.tokens.piece_text
        tokens = copy.copy(probe.tokens)
        tokens.chat, tokens.turn = True, _REPLY
        self._asking = type(probe)(tokens)

    def fact(self, payload: Payload) -> str:
        return self._text(self.probe.source_ids(payload)).strip()

    def opening(self, shots: Sequence[Payload], facts: Sequence[Payload] = ()) -> list[Message]:
        """Give the messages that precede all filler. They hold the `facts` only if those lie in the system prompt."""
        text = self.probe.intro.strip() + self._text(self.probe.worked_examples(shots))
        return [user(text.strip() or "Hello."), assistant(ACKNOWLEDGED)]

    def turn(self, payload: Payload) -> list[Message]:
        return [user(NOTE + self._text(self.probe.source_ids(payload))), assistant(ACKNOWLEDGED)]

    def question(self, payload: Payload, others: Iterator[Payload]) -> Question:
        asked, _, cue = self._text(self._asking.query_ids(payload, others)).partition(_REPLY)
        return Question(f"Question:{asked or f' Complete this:{spaced(cue)}'}", cue)

    def place(self, payload: Payload, messages: Sequence[Message]) -> Place:
        """Find the text that holds the payload's value."""
        fact = self.fact(payload)
        index = next(index for index, message in enumerate(messages) if fact in (message["content"] or ""))
        start = messages[index]["content"].index(fact)
        return Place(index, start, start + len(fact))


class OwnScript(Script):
    """The conversation of a probe that has roles of its own. Its worked examples are turns too."""

    probe: ConversationProbe

    def __init__(self, probe: ConversationProbe) -> None:
        super().__init__(probe)
        self.tools, self.in_system_prompt = probe.tools, probe.in_system_prompt

    def opening(self, shots: Sequence[Payload], facts: Sequence[Payload] = ()) -> list[Message]:
        if self.in_system_prompt:
            rules = " ".join([self.probe.intro, *map(self.fact, [*shots, *facts])])
            messages = [system(rules), user("Hello."), assistant("Hello.")]
        else:
            messages = [user(self.probe.intro), assistant(ACKNOWLEDGED)]
            messages += [message for shot in shots for message in self.turn(shot)]
        for shot in (*shots[1::2], *shots[::2]):
            asked, cue = self._question_and_cue(shot)
            messages += [user(asked), assistant(cue + self._text(self.probe.answer_ids(shot)) + self.probe.closing)]
        return messages

    def turn(self, payload: Payload) -> list[Message]:
        return self.probe.turn(payload.key.strip(), self.fact(payload))

    def question(self, payload: Payload, others: Iterator[Payload]) -> Question:
        asked, cue = self._question_and_cue(payload)
        return Question(asked, cue if self.probe.tokens.begins_reply else "")

    def _question_and_cue(self, payload: Payload) -> Question:
        return Question(*(text.replace(" {key}", payload.key) for text in (self.probe.question, self.probe.cue)))


def script_of(probe: Probe) -> Script:
    return OwnScript(probe) if isinstance(probe, ConversationProbe) else Script(probe)
