"""`model.pretrained`: a model from the Hub or a folder, trained whole or with LoRA (arXiv 2106.09685)."""

import inspect
import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

from distgen_hf.model.options import OptionError, require
from distgen_hf.training.recipe import Recipe
from distgen_hf.training.sharding import entry_of, is_sharded, whole
from distgen_hf.training.stock import StockConfig, StockModel

from ...backends.local.configs import limit_and_window
from ...backends.local.memory import on_one_device, sharded_over
from ...errors import as_usage_error
from ...probing.rows.words import PAYLOAD_WORDS
from ...runtime.hardware import hardware
from ...runtime.ranks import new_accelerator
from ...text.tokens import Tokens
from ..division import count_shards, divide, precision_of, require_room
from ..origin import open_origin
from ..schema import RunSettings, section
from ..tasks.choice import task_of
from .base_files import add_base_files
from .kind import register_kind
from .lora import with_lora
from .stock import POSITION_KEYS, StockKind, refusal_of_positions, require_causal_rows, require_reading

RECIPE = {"steps": 50, "batch_size": 2, "warmup_steps": 5, "weight_decay": 0.0, "checkpoint_every": 10}
# One context has about a dozen queries. Without the penalty, distilgpt2's loss on plain text rises by 2%.
THROUGH_QUERIES = {"steps": 32, "batch_size": 1, "learning_rate": 2e-4, "kl_penalty": 3.0}
LORA_RATE, WHOLE_RATE = 4e-4, 2e-5


@register_kind("pretrained")
class Pretrained(StockKind):
    reads_text = True

    @dataclass(frozen=True, kw_only=True)
    class Options:
        # The Hub id or folder of a pretrained model to train or test, in place of a new one. The symbols of a task
        # are then mapped to tokens that are already in its vocabulary.
        pretrained: str
        # The rank of the LoRA adapter that is trained, whose alpha is twice that. With 0 the whole model is trained.
        lora: int = 0
        # The precision of the frozen weights. As in a probe, `auto` is float32 on a CPU, and on a GPU the stored one.
        dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
        tokenizer: str | None = None  # A Hub id or a folder with the tokenizer, if that is not the model's own.
        # The branch, tag or commit of the pretrained model on the Hub. The default is main.
        revision: str | None = None
        # Whether the pretrained model's repository may run its own Python code on this machine.
        trust_remote_code: bool = False

    def with_defaults(self, settings: RunSettings) -> RunSettings:
        with section("model"):
            ours = ("attention", *POSITION_KEYS)
            options = self.parse_options({key: value for key, value in settings.model.items() if key not in ours})
        model, here = settings.model | asdict(options), hardware()
        if options.tokenizer is None:  # so that it matches the runs that were stored without one
            del model["tokenizer"]
        if options.dtype == "auto":  # a CPU scores exactly, and weights that are trained need all their bits
            is_frozen = options.lora > 0 or not settings.train.steps
            stored = open_origin(model).checkpoint.stored_dtype if here.is_gpu and is_frozen else "float32"
            model["dtype"] = "float32" if stored == "bfloat16" and not here.has_bf16 else stored
        settings = settings.model_copy(update={"model": model})

        recipe = RECIPE | {"learning_rate": LORA_RATE if options.lora else WHOLE_RATE}
        recipe |= THROUGH_QUERIES if task_of(settings).trains_through_queries() else {}
        recipe["batch_size"] = max(recipe["batch_size"], here.processes * settings.train.gradient_accumulation)
        unset = {key: value for key, value in recipe.items() if key not in settings.train.model_fields_set}
        return require_causal_rows(settings.model_copy(update={"train": settings.train.model_copy(update=unset)}))

    def resolve(self, settings: RunSettings) -> dict[str, Any]:
        model = settings.model
        require(0 <= model["lora"] <= 1024, "model.lora", model["lora"], "a rank from 1 to 1024, or 0 for none")
        if model["dtype"] != "float32" and not model["lora"] and settings.train.steps:
            problem = "would round away the updates of a model that is trained whole"
            raise OptionError("model.dtype", f"{problem}. Use train.precision=bf16, or model.lora=8.")
        checkpoint = open_origin(model).checkpoint
        config = checkpoint.config
        if checkpoint.is_quantized and not model["lora"] and settings.train.steps:
            raise OptionError("model.lora", "a quantized model cannot be trained whole. Set it to a rank, such as 8.")
        limit = limit_and_window(config)[0]
        key = "train.context_length" if settings.train.context_length else settings.axis.row_length_key
        longest = task_of(settings).longest_row()
        require(longest <= (limit or longest), key, longest, f"at most the model's {limit}")
        _token_ids(settings)
        positions = self.resolve_positions(settings, limit)
        if positions["positions"] != "sequential" and not _may_read_positions(config):
            raise refusal_of_positions(config, positions["positions"])
        if settings.train.steps:
            require_room(settings, hardware())
        return model | positions

    def title(self, model: Mapping[str, Any]) -> str:
        return Path(model["pretrained"]).name

    def identity(self, model: Mapping[str, Any]) -> dict[str, Any]:
        return {"weights": open_origin(model).fingerprint}

    def build(self, settings: RunSettings) -> StockModel:
        shards = count_shards(settings, hardware())
        return self._build(settings, sharded_over(shards) if shards > 1 else on_one_device(new_accelerator().device))

    def _build(self, settings: RunSettings, placement: dict[str, Any]) -> StockModel:
        checkpoint, rank = open_origin(settings.model).checkpoint, settings.model["lora"]
        model, auto_class = checkpoint.load(settings.model["dtype"], **placement), checkpoint.auto_class.__name__
        if rank and settings.train.steps:
            is_causal_class = auto_class == StockConfig.auto_class
            model = with_lora(model, rank, settings.model["revision"], is_causal_class=is_causal_class)
        with as_usage_error(OptionError):
            require_reading(entry_of(model), settings.model["positions"])
        token_ids = _token_ids(settings)
        words, limit = len(token_ids or model.get_input_embeddings().weight), limit_and_window(checkpoint.config)[0]
        return self.wrapped(
            model, settings, vocab_size=words, row_limit=limit, token_ids=token_ids, auto_class=auto_class
        )

    def recipe(self, settings: RunSettings) -> Recipe:
        division = divide(settings, here := hardware())
        chosen = {"gradient_accumulation": division.passes, "gradient_checkpointing": division.checkpointing}
        return settings.train.model_copy(update=chosen | {"precision": precision_of(settings, here)})

    def for_testing(self, trained: Any, settings: RunSettings) -> StockModel:
        if not is_sharded(trained.model) or not _is_tested_on_one_device(settings):
            return trained
        return _gather(trained, self._build(settings, on_one_device(new_accelerator().device)))

    def for_saving(self, trained: Any, settings: RunSettings) -> StockModel:
        if not is_sharded(trained.model) or settings.model["lora"]:  # each process holds the whole adapter
            return trained
        return _gather(trained, self._build(settings, {}) if new_accelerator().is_main_process else None)

    def save(self, model: Any, settings: RunSettings, folder: Path) -> None:
        for adapter in getattr(model.model, "peft_config", {}).values():  # a set would be written in any order
            adapter.target_modules = sorted(adapter.target_modules)
        super().save(model, settings, folder)
        if not settings.model["lora"]:
            add_base_files(open_origin(settings.model), folder)


def _is_tested_on_one_device(settings: RunSettings) -> bool:
    """That is faster where the model fits, since the processes then share out the rows."""
    footprint, here = open_origin(settings.model).checkpoint.footprint, hardware()
    longest = max(task_of(settings).longest_row(), settings.task.get("context_length") or 0)
    return here.fits(footprint.probing(longest, settings.model["dtype"], on_gpu=here.is_gpu))


def _gather(sharded: StockModel, target: StockModel | None) -> StockModel:
    """Copy the trained weights into `target`, one at a time. A process without a target only sends its shares."""
    own = {} if target is None else target.trained_weights()
    for name, weight in sharded.trained_weights().items():
        gathered = whole(weight.detach())
        if target is not None:
            own[name].detach().copy_(gathered)
    return sharded if target is None else target


def _may_read_positions(config: Any) -> bool:
    """Tell from its class whether a model may read positions. The model itself is tried once its weights are loaded."""
    kind = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    takes_them = kind is None or "position_ids" in inspect.signature(kind.forward).parameters
    return takes_them and not getattr(config, "alibi", False)


def _token_ids(settings: RunSettings) -> list[int] | None:
    """Map each of the task's tokens to the model's own of that spelling, or else to a word of one token."""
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
