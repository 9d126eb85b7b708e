from .probe import Probe, register_probe


@register_probe("full_copy")
class FullCopy(Probe):
    """Repeat a named list of five words."""

    intro = "Remember the lists in these notes."
    source = " List {key}: {value}."
    cue = " List {key}:"
    question = " Repeat list {key}."
    length = 5
