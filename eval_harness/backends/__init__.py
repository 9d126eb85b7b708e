"""Ways to score a probe's rows. Importing a back end's module registers it."""

from . import chat, completions, local  # noqa: F401
