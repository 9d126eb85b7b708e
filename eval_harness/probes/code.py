from .probe import Probe, register_probe


@register_probe("code")
class Code(Probe):
    """Call a function with the parameters of its definition, among other code."""

    intro = "# Every function is called with the names of its own parameters\nimport math"
    source = "\n\ndef {key}(data, {value}):\n    return data"
    cue = "\n\nresult = {key}(data,"
    question = "\n\nCall {key} with its own parameter names."
    closing = ")\nassert result"
    separator = ","
    filler = "code"
