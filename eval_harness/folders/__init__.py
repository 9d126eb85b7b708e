"""One file for each kind of output folder: its manifest, how it is read, and what its report says."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
