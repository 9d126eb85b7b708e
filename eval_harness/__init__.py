"""Measure distance generalization: studies of small models, and probes of pretrained ones.

Names are imported when they are first used, so that `distgen --help` and `distgen report` do not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # __init__.pyi lists them
