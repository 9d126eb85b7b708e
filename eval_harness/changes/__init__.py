"""The changes that a probe can make to a model or to its rows. Each file here adds one, with its keyword and its flag.

The command line imports these files as it starts, so they import torch only inside their methods.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
