"""Doing a run: resolving its settings, training, testing, and continuing where it stopped."""
