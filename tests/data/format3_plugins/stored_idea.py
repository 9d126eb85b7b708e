"""An encoding and a task, as a study of format 3 was given them."""

from stored_helper import STRENGTH

from distgen_hf import DelayTask, Encoding, register_encoding, register_task


@register_encoding("stored_decay")
class StoredDecay(Encoding):
    def bias(self, query, key, frame):
        return -STRENGTH * frame.offsets.clamp(min=0).log1p()


@register_task("stored_reverse")
class StoredReverse(DelayTask):
    def solve(self, source):
        return list(reversed(source))
