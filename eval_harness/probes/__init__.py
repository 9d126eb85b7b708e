"""Probes of pretrained models. Importing a probe's module registers it."""

from . import code, full_copy, key_value, latest_value, look_alikes, selective_copy, selective_list, two_hop  # noqa: F401
