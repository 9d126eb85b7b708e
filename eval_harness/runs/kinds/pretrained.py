"""`model.pretrained`: a model from the Hub or a folder, trained whole or with LoRA (arXiv 2106.09685)."""

import inspect
import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

from distgen_hf.model.options import OptionError, require
from distgen_hf.training.stock import StockModel

from ...backends.configs import limit_and_window
from ...errors import as_usage_error
from ...probes.words import PAYLOAD_WORDS
from ...study.schema import RunSettings, section
from ...text.tokens import Tokens
from ..origin import open_origin
from ..tasks.choice import task_of
from .kind import register_kind
from .stock import POSITION_KEYS, StockKind, refusal_of_positions, require_causal_rows, require_reading

RECIPE = {"steps": 50, "batch_size": 2, "warmup_steps": 5, "weight_decay": 0.0, "checkpoint_every": 10}
LORA_RATE, WHOLE_RATE = 4e-4, 2e-5


@register_kind("pretrained")
class Pretrained(StockKind):
    reads_text = True

    @dataclass(frozen=True, kw_only=True)
    class Options:
        pretrained: str
        lora: int = 0  # the rank, on all linear layers; with 0 the whole model is trained
        dtype: Literal["float32", "bfloat16"] = "float32"  # of the weights that are not trained
        revision: str | None = None
        trust_remote_code: bool = False

    def with_defaults(self, settings: RunSettings) -> RunSettings:
        recipe = RECIPE | {"learning_rate": LORA_RATE if settings.model.get("lora") else WHOLE_RATE}
        unset = {key: value for key, value in recipe.items() if key not in settings.train.model_fields_set}
        settings = require_causal_rows(settings.model_copy(update={"train": settings.train.model_copy(update=unset)}))
        with section("model"):
            ours = ("attention", *POSITION_KEYS)
            options = self.parse_options({key: value for key, value in settings.model.items() if key not in ours})
        return settings.model_copy(update={"model": settings.model | asdict(options)})

    def resolve(self, settings: RunSettings) -> dict[str, Any]:
        model = settings.model
        require(0 <= model["lora"] <= 1024, "model.lora", model["lora"], "a rank from 1 to 1024, or 0 for none")
        if model["dtype"] != "float32" and not model["lora"] and settings.train.steps:
            problem = "would round away the updates of a model that is trained whole"
            raise OptionError("model.dtype", f"{problem}. Use train.precision=bf16, or model.lora=8.")
        config = open_origin(model).checkpoint.config
        limit = limit_and_window(config)[0]
        key = "train.context_length" if settings.train.context_length else settings.axis.row_length_key
        longest = task_of(settings).longest_row()
        require(longest <= (limit or longest), key, longest, f"at most the model's {limit}")
        _token_ids(settings)
        positions = self.resolve_positions(settings, limit)
        if positions["positions"] != "sequential" and not _may_read_positions(config):
            raise refusal_of_positions(config, positions["positions"])
        return model | positions

    def title(self, model: Mapping[str, Any]) -> str:
        return Path(model["pretrained"]).name

    def identity(self, model: Mapping[str, Any]) -> dict[str, Any]:
        return {"weights": open_origin(model).fingerprint}

    def build(self, settings: RunSettings) -> StockModel:
        from peft import LoraConfig, get_peft_model  # takes a second

        checkpoint, rank = open_origin(settings.model).checkpoint, settings.model["lora"]
        model = checkpoint.load(settings.model["dtype"])
        with as_usage_error(OptionError):
            require_reading(model, settings.model["positions"])
        if rank and settings.train.steps:
            lora = LoraConfig(r=rank, lora_alpha=2 * rank, task_type="CAUSAL_LM", revision=settings.model["revision"])
            lora.target_modules = "all-linear"
            lora.fan_in_fan_out = any(type(module).__name__ == "Conv1D" for module in model.modules())
            if any(name.endswith(".conv1d") for name, _ in model.named_modules()):
                lora.exclude_modules = ["conv1d", "out_proj"]  # Mamba's kernels read these weights past any adapter
            model = get_peft_model(model, lora)
        token_ids = _token_ids(settings)
        words, limit = len(token_ids or model.get_input_embeddings().weight), limit_and_window(checkpoint.config)[0]
        return self.wrapped(model, settings, vocab_size=words, row_limit=limit, token_ids=token_ids)

    def save(self, model: Any, settings: RunSettings, folder: Path) -> None:
        for adapter in getattr(model.model, "peft_config", {}).values():  # a set would be written in any order
            adapter.target_modules = sorted(adapter.target_modules)
        super().save(model, settings, folder)
        if not settings.model["lora"]:
            open_origin(settings.model).tokenizer.save_pretrained(folder)


def _may_read_positions(config: Any) -> bool:
    """As far as its class tells. The model itself is tried once its weights are loaded."""
    kind = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    takes_them = kind is None or "position_ids" in inspect.signature(kind.forward).parameters
    return takes_them and not getattr(config, "alibi", False)


def _token_ids(settings: RunSettings) -> list[int] | None:
    """For each of the task's tokens, the model's own of that spelling, or else a word that it has one token for."""
    if task_of(settings).needs_tokenizer:  # so its rows are in the model's tokens already
        return None
    tokens = Tokens(open_origin(settings.model).tokenizer, chat=False, name=settings.model["pretrained"])
    vocabulary = settings.build_task().vocabulary
    spare = (f" {word}" for word in PAYLOAD_WORDS)
    found: list[int] = []
    for word in vocabulary:
        spellings = map(tokens.piece, itertools.chain([f" {word}", word], spare))
        if (ids := next((ids for ids in spellings if len(ids) == 1 and ids[0] not in found), None)) is None:
            problem = f"the task has {len(vocabulary)} tokens, and only {len(found)} of the model's can stand for them"
            raise OptionError(settings.axis.vocabulary_key, f"{problem}. Use fewer.")
        found += ids
    return found
