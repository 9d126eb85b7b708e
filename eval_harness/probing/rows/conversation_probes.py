"""The probes whose rows are conversations."""

from collections.abc import Sequence
from typing import ClassVar

from ...text.messages import Message, Tool, assistant, call, result, tool, user
from .probe import Probe, register_probe
from .words import PAYLOAD_WORDS

ACKNOWLEDGED = "Noted."  # what the assistant says to a fact. It never repeats the value, which would be a nearer source


class ConversationProbe(Probe):
    """Each fact is a turn. The user asks the `question`, and where a reply can be begun, it is begun with the `cue`."""

    tools: ClassVar[Sequence[Tool]] = ()
    in_system_prompt: ClassVar[bool] = False  # the facts lie there, after the `intro`, and not in turns

    def turn(self, key: str, fact: str) -> list[Message]:
        """Give the messages that state a fact. One of them has it as its text."""
        return [user(fact), assistant(ACKNOWLEDGED)]


@register_probe("tool_result")
class ToolResult(ConversationProbe):
    """Recall what one call of a tool returned, among look-alike calls. Its rows are conversations."""

    intro = "I will have you look up codes. Remember them, since I will ask for them later."
    source = "Code {key} = {value}."
    question = "What was code {key}?"
    cue = "Code {key} ="
    shots = 1
    tools = (tool("get_code", "Look up a code.", {"name": "The name of the code."}),)

    def turn(self, key: str, fact: str) -> list[Message]:
        call_id = f"call{PAYLOAD_WORDS.index(key):05}"  # Mistral's templates take only nine letters or digits
        lookup = call(call_id, "get_code", {"name": key})
        return [user(f"Look up {key}."), assistant("", [lookup]), result(call_id, fact), assistant("Done.")]


@register_probe("instruction")
class Instruction(ConversationProbe):
    """Follow a standing rule that the user gave among other rules. Its rows are conversations."""

    intro = "I will give you rules. Follow them for the rest of this conversation."
    source = "When I say {key}, answer like this: {key} = {value}."
    question = "I say {key}."
    cue = "Answer: {key} ="
    shots = 1


@register_probe("system_instruction")
class SystemInstruction(Instruction):
    """Follow a standing rule from the system prompt. The rule cannot move, so the prompt grows with the distance."""

    intro = "Follow these rules of the user for the whole conversation."
    in_system_prompt = True
