"""The command to run after an explanation. It repeats the user's own flags, so it meets the same model and prompts."""

import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

from ..keywords import TUNE_KEYS, flag
from ..storage.manifests import ProbeCurve, Stored

MOST_EXAMPLES = 256  # that are ever advised
_NOT_NEEDED_TO_TUNE = ("device_map", "budget", "price")


class Invocation(Stored):
    """How to name one model and its rows in another command."""

    source: str
    flags: list[str]
    can_be_tuned: bool

    @property
    def tune_takes_its_flags(self) -> bool:
        return self.flags_among([*TUNE_KEYS, *_NOT_NEEDED_TO_TUNE]) == self.flags

    def flags_among(self, keys: Collection[str]) -> list[str]:
        """Give only these of its flags, each with its value."""
        starts = [place for place, word in enumerate(self.flags) if word.startswith("--")]
        given = (self.flags[start:end] for start, end in itertools.pairwise([*starts, len(self.flags)]))
        return [word for words in given if words[0] in map(flag, keys) for word in words]


class Explained(NamedTuple):
    """What a next command needs to know of one curve."""

    model: Invocation
    wording: list[str]  # the flag that names its probe
    short: ProbeCurve  # of the condition `decoys`
    far: ProbeCurve

    def command(self, name: str, *more: Any, length: Any = None) -> list[Any]:
        flags = self.model.flags_among(TUNE_KEYS) if name == "tune" else self.model.flags
        length = length or self.far.context_length
        return [name, self.model.source, *flags, *self.wording, "--context-length", length, *more]

    def same_rows(self, examples: int) -> list[Any]:
        return ["--distances", f"{self.short.distances},{self.far.distances}", "--examples", examples]

    @property
    def can_have_more_examples(self) -> bool:
        usable = self.far.records - sum(self.far.left_out.values()) if self.far.data else MOST_EXAMPLES
        return self.far.examples < min(usable, MOST_EXAMPLES)


def advise(finding: str, curve: Explained) -> tuple[str, list[Any]]:
    """Give the next command's purpose and its words.

    The `finding` is a cause, or `decoys` for any loss that needs them, `start` for misses near a row's start, or
    `undetected` for misses without a detectable cause.
    """
    far = curve.far
    if finding == "decoys" and curve.model.can_be_tuned and curve.model.tune_takes_its_flags:
        return "To train it among decoys", curve.command("tune", *curve.same_rows(far.examples))
    if finding == "start":
        return "To keep the source at the start while its distance varies", curve.command("probe", "--anchor", "source")
    if finding == "length" and not far.data:  # the decoys of records would vary with the length
        shortest = curve.short.unedited_length
        lengths = f"{shortest},{(shortest + far.context_length) // 2},{far.context_length}"
        decoys = [] if curve.model.flags_among(["decoys"]) else ["--decoys", far.decoys]
        rows = ["--distances", curve.short.distances, *decoys]
        return "To find the length from which it fails", curve.command("probe", *rows, length=lengths)
    if finding == "undetected" and curve.can_have_more_examples:
        more = curve.same_rows(min(4 * far.examples, MOST_EXAMPLES))
        return "To look again with more examples", curve.command("explain", *more)
    if finding == "distance":
        return "To find the distance from which it fails", curve.command("probe")
    if finding == "none":
        return "To test the distances in between", curve.command("probe")
    return "To read what it answers instead", ["show", "DIR", "--wrong"]
