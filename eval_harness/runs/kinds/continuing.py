"""`model.init_from`: a run that starts from the weights of a saved model."""

from typing import Any

import torch

from distgen_hf import DistGenConfig
from distgen_hf.model.modeling_distgen import DistGenLanguageModel, language_model_class
from distgen_hf.model.options import OptionError, checked, require

from ...study.schema import blamed_on
from ..saved import load_model

_OPTIONS_OF = {"encoding_options": "encoding", "position_options": "positions"}


def open_parent(name: Any) -> DistGenLanguageModel:
    with blamed_on("init_from"):
        return load_model(checked("init_from", name, str))


def inherited(parent: DistGenConfig, given: dict[str, Any], keys: tuple[str, ...], longest_row: int) -> dict[str, Any]:
    """The model's settings: the parent's, wherever the study gives none."""
    longest = {"max_position_embeddings": max(parent.max_position_embeddings, longest_row)}
    settings = {key: getattr(parent, key) for key in keys} | longest | given
    for options, owner in _OPTIONS_OF.items():
        same = str(settings[owner]).lower() == getattr(parent, owner)
        own = checked(options, given.get(options, {}), dict)
        settings[options] = getattr(parent, options) | own if same else own
    return settings


def check_weights_fit(parent: DistGenLanguageModel, config: DistGenConfig) -> None:
    """Anything may change that leaves every weight its place and its meaning, such as `positions` or RoPE's base."""
    for key in ("attention", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"):
        here, there = getattr(config, key), getattr(parent.config, key)
        require(here == there, key, here, f"{there!r}, as in model.init_from")
    with torch.device("meta"):
        child = language_model_class(config.attention)(config)
    has, needs = ({name: list(w.shape) for name, w in model.state_dict().items()} for model in (parent, child))
    if name := next((name for name in has | needs if has.get(name) != needs.get(name)), None):
        problem = f"its weight {name} is {has.get(name, 'absent')}, and this run's is {needs.get(name, 'absent')}"
        raise OptionError("init_from", f"{problem}. Keep the model's encoding and the task's symbols.")
