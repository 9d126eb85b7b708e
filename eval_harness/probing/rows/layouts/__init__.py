"""Where a probe's sources, decoys and queries lie in its rows. Importing a layout's module registers it."""

from . import block, scattered  # noqa: F401
