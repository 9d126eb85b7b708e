"""The rows of a probe: wordings, fillers and layouts. Importing a module registers the probes or fillers in it."""

from . import built_in, conversation_probes, fillers  # noqa: F401
