from collections.abc import Sequence

from ..text.tokens import Ids
from .probe import Payload, Probe, register_probe


@register_probe("latest_value")
class LatestValue(Probe):
    """Recall the last of three values that a key was set to. The distance is the last one's."""

    intro = "Codes change. Remember the latest value of each."
    source = " Code {key} = {value}."
    cue = " Now code {key} ="
    question = " What is the latest value of code {key}?"
    earlier_values = 2

    def worked_examples(self, payloads: Sequence[Payload]) -> Ids:
        """Each key is first set to its neighbour's words, backwards."""
        pairs = zip(payloads, [*payloads[1:], *payloads[:1]], strict=True)
        earlier = [Payload(payload.key, neighbour.words[::-1]) for payload, neighbour in pairs]
        return [token for payload in earlier for token in self.source_ids(payload)] + super().worked_examples(payloads)
