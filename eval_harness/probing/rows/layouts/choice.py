"""Which layout builds a probe's rows: the one that `--layout` names, or its counterpart for conversations."""

from typing import TYPE_CHECKING

from ....errors import UsageError
from ..conversation_probes import ConversationProbe
from ..probe import Probe
from .conversation import ConversationBlock, SystemPromptBlock
from .layout import LAYOUTS, Layout

if TYPE_CHECKING:
    from ..options import ProbeOptions


def layout_of_probe(probe: Probe, options: "ProbeOptions", context_length: int) -> Layout:
    if not isinstance(probe, ConversationProbe):
        if options.roles != "native":
            raise UsageError(f"--roles does nothing for {probe.name}, whose rows are no conversations. Remove it.")
        return LAYOUTS[options.layout](probe, options, context_length)
    if options.layout != "block":
        raise UsageError(f"--layout {options.layout} cannot place the turns of a conversation. Leave it out.")
    if options.roles == "none":
        raise UsageError("--roles none applies only to --data. Use --roles text.")
    is_in_system_prompt = probe.in_system_prompt
    return (SystemPromptBlock if is_in_system_prompt else ConversationBlock)(probe, options, context_length)
