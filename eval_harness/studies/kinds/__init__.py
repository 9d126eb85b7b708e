"""The kinds of model that a study can train. Importing a kind registers it."""

from . import architecture, own, pretrained  # noqa: F401
