import contextlib
import copy
import re
from collections.abc import Iterator
from typing import Any

from .change import ModelChange


class Rope(ModelChange):
    """Scale RoPE by a factor with yarn, linear or dynamic scaling, or give it another base."""

    key, values = "rope", "yarn:4|linear:4|dynamic:4|base:500000"

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        found = re.fullmatch(r"(yarn|linear|dynamic|base):(\d+(?:\.\d+)?(?:e\d)?)", str(value))
        if not found or float(found[2]) < 1:
            raise ValueError("write yarn:4, linear:4, dynamic:4 or base:500000, with any number from 1 up.")
        self.kind, self.number = found[1], float(found[2])

    def configured(self, config: Any) -> Any:
        config = copy.deepcopy(config)
        text = config.get_text_config()
        if not (by_layer := getattr(text, "rope_parameters", None)):
            raise ValueError(f"a {text.model_type} model has no RoPE.")
        parameters = by_layer.get("full_attention", by_layer)  # layers with a sliding window keep their own
        if self.kind == "base":
            parameters["rope_theta"] = self.number
        elif parameters.get("rope_type", "default") != "default":
            raise ValueError(f"this model's RoPE is scaled already, by {parameters['rope_type']}.")
        else:
            parameters.update(rope_type=self.kind, factor=self.number)
        if self.kind == "yarn":
            parameters["original_max_position_embeddings"] = text.max_position_embeddings
        return config

    @contextlib.contextmanager
    def applied(self, model: Any) -> Iterator[None]:
        text, changed = model.config.get_text_config(), self.configured(model.config).get_text_config()
        owners = [each for each in model.modules() if getattr(each._modules.get("rotary_emb"), "config", None) is text]
        if not owners:
            raise ValueError(f"a {text.model_type} model has no module called rotary_emb that could be replaced.")
        with contextlib.ExitStack() as undo:
            undo.callback(setattr, text, "rope_parameters", text.rope_parameters)
            text.rope_parameters = changed.rope_parameters
            for owner in owners:
                undo.callback(setattr, owner, "rotary_emb", rotary := owner.rotary_emb)
                owner.rotary_emb = type(rotary)(changed).to(next(rotary.buffers()).device)
            yield
