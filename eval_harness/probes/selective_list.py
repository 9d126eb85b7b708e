from .probe import register_probe
from .selective_copy import SelectiveCopy


@register_probe("selective_list")
class SelectiveList(SelectiveCopy):
    """The task of selective_copy in a wording for small models."""

    # Neither the cue nor the answer repeats the source, so that they do not invite a copy of all of it.
    intro = "Name the things in each bag, without numbers."
    source = " Bag {key} has {value}."
    cue = " Things in bag {key}:"
    question = " Name the things in bag {key}, without numbers."
    separator = ","
