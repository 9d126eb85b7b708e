"""Synthetic tasks. Importing a task's module registers it."""

from . import copying, keyed, stream, regular, context_free, context_sensitive  # noqa: F401, I001
