"""Synthetic tasks. Importing a task's module registers it."""

# ruff: noqa: F401, I001
from . import copying, keyed, flip_flop, associative, two_hop, stream
from . import regular, context_free, context_sensitive
