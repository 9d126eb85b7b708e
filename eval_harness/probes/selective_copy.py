from ..errors import UsageError
from ..text.tokens import Ids
from .probe import Payload, Probe, register_probe, seeded


@register_probe("selective_copy")
class SelectiveCopy(Probe):
    """Repeat the three words of a named list, leaving out the numbers between them."""

    intro = "Each list is repeated without its numbers."
    source = " List {key}: {value}."
    cue = " List {key}:"
    question = " Repeat list {key} without its numbers."
    length = 3
    shots = 6

    def value_ids(self, payload: Payload) -> Ids:
        rng, numbers = seeded(payload), self.tokens.equally_long([f" {digit}" for digit in range(10)])
        if not numbers:
            raise UsageError(f"the tokenizer of {self.tokens.name} has no digits, which {self.name} needs.")
        texts = [text for word in payload.words for text in (rng.choice(numbers), word)][1:]
        return [token for text in texts for token in self.tokens.piece(text)]
