"""Whether a model runs only the code of the usual libraries. Other code may change its behaviour at any length."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch
from transformers import cache_utils, masking_utils
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .passes import attention_of

_LIBRARIES = {"torch", "transformers", "peft", "accelerate"}
_LIBRARIES |= {"kernels", "huggingface_hub", "safetensors", "hqq", "optimum", "typing_extensions"}  # which they import


def runs_only_stock_code(model: Any) -> bool:
    """Look for hooks, and for patches of its modules, of the files that define them, of attention and of the cache."""
    functions = [getattr(model, "generate", None), ALL_ATTENTION_FUNCTIONS.get(attention_of(model))]
    for module in model.modules():
        functions += [module.forward, *module._forward_pre_hooks.values(), *module._forward_hooks.values()]

    files = {sys.modules.get(type(module).__module__) for module in model.modules()}
    caches = [each for each in vars(cache_utils).values() if inspect.isclass(each)]
    for namespace in (*filter(None, files), masking_utils, torch.nn.functional, *caches):
        functions += filter(inspect.isfunction, vars(namespace).values())

    packages = {package for function in functions for package in _packages_of(function)}
    return packages <= _LIBRARIES | sys.stdlib_module_names


def _packages_of(function: Any) -> Iterator[str]:
    """Name the package in which the function was written, and that of each function that it wraps."""
    while function is not None:
        written = getattr(function, "func", function)  # of a partial
        yield getattr(written, "__globals__", {}).get("__name__", "").partition(".")[0]
        function = getattr(function, "__wrapped__", None)
