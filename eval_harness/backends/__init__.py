"""Ways to score a probe's rows. Importing a back end's module registers it."""

from .local import model  # noqa: F401
from .servers import chat, completions  # noqa: F401
