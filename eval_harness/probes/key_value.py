from .probe import Probe, register_probe


@register_probe("key_value")
class KeyValue(Probe):
    """Recall one fact among look-alike facts."""

    intro = "Remember the codes in these notes."
    source = " Code {key} = {value}."
    cue = " Code {key} ="
    question = " What is code {key}?"
