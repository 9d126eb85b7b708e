"""A transformers model in this process: what identifies it, and how it is loaded and scored."""

import contextlib
import copy
import functools
import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, Self

import torch
from pydantic import field_validator
from torch import Tensor

from distgen_hf.training.cpu import fast_products
from distgen_hf.training.sharding import is_sharded, unwrapped

from ...changes.change import ModelChange
from ...errors import UsageError, at_place
from ...keywords import flag
from ...runtime.hardware import gigabytes, hardware, is_out_of_memory, naming_lack_of_memory
from ...runtime.ranks import describe_device
from ...text.rows import Context, RowKey
from ..backend import Backend, Score, Scores, Work, register_backend
from . import adapters, configs
from .batches import Batch, batch_tokens, in_batches
from .checkpoints import Checkpoint
from .memory import Placement, place_for_probing, refusal_to_probe
from .passes import KeepsPrefill, attention_of
from .scores import RowScorer
from .ways import Demands, Way, choose_way, hides_padding, runs_only_stock_code, takes_batches

_LOGPROB_NOISE = {torch.float16: 0.05, torch.bfloat16: 0.3}  # by which rounding moves a score between two passes
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_AS_STORED = "as stored"
_SMALLER = "Try a shorter --context-length, --dtype bfloat16, or more GPUs."


@dataclass
class _Weights:
    """What the back ends of several variants share."""

    model: Any = None
    users: int = 0  # the blocks that keep it loaded
    longest_row: int = 0


@register_backend("local")
class LocalModel(Backend):
    """A transformers model in this process."""

    gives_logprobs = True
    weights: _Weights

    class Options(Backend.Options):
        dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
        device_map: Any = None
        attn_implementation: str | None = None

        @field_validator("dtype", mode="before")
        @classmethod
        def _spell_dtype(cls, given: Any) -> str:
            name = str(given).removeprefix("torch.").lower()
            return _DTYPES.get(name, name)

    def __init__(self, label: str, source: Any, options: Options, device: torch.device) -> None:
        if "/" in (options.attn_implementation or "") and not options.trust_remote_code:
            problem = f"--attn-implementation {options.attn_implementation}: is code from the Hub"
            raise UsageError(f"{problem}. If you trust it, add --trust-remote-code.")
        self._checkpoint = Checkpoint(source, options) if isinstance(source, str) else None
        if self._checkpoint:
            config, virtual = self._checkpoint.config, (self._checkpoint.adapter or {}).get("num_virtual_tokens") or 0
            configs.require_causal(label, config)
            weights, generation_config = self._checkpoint.fingerprint(), self._checkpoint.generation_config
            dtype = _default_dtype(self._checkpoint, device) if options.dtype == "auto" else options.dtype
        elif isinstance(source, torch.nn.Module):
            if idle := options.model_fields_set & {"dtype", "device_map", "revision", "attn_implementation"}:
                raise UsageError(f"{min(idle)} does nothing for a model that is already in memory. Remove it.")
            config, weights = getattr(source, "config", None), configs.fingerprint_in_memory(source)
            virtual, generation_config = (
                adapters.virtual_tokens(source),
                getattr(unwrapped(source), "generation_config", None),
            )
            dtype = str(next(source.parameters(), torch.empty(0)).dtype).removeprefix("torch.")
        else:
            kind = type(source).__name__
            raise UsageError(f"cannot probe a {kind}. Give a Hub id, a folder or a transformers model.")
        super().__init__(label, source, options, device)
        self._virtual_tokens, self._changes = virtual, list[ModelChange]()
        self._configure(config)
        self.identity = {"weights": weights, "dtype": dtype}
        if generation := configs.generation_fingerprint(generation_config):
            self.identity["generation"] = generation
        self.may_be_patched = self._checkpoint is None
        if options.attn_implementation:
            self.identity["attn_implementation"] = options.attn_implementation
        self._vocabulary = getattr(config.get_text_config(), "vocab_size", None) if config else None
        self._vocabulary = self._checkpoint.vocabulary_size if self._checkpoint else self._vocabulary
        self.way: Way | None = None  # how its rows are scored, once it is prepared
        self._checked_under: Demands | None = None  # The way serves any context that demands no more.
        self._takes_batches: bool | None = None  # under that way, once it is known
        self._batch_tokens = 0  # the most in all rows of a batch. With 0, each context goes alone
        self.weights = _Weights()

    def with_changes(self, changes: Sequence[ModelChange]) -> Self:
        changed = copy.copy(self)
        changed._changes = list(changes)
        changed.may_be_patched |= any(change.runs_users_code for change in changes)
        for change in changes:
            with _blamed_on(change):
                changed._configure(change.configured(changed._config))
        return changed

    def share_weights(self, others: Iterable[Backend]) -> None:
        def how_loaded(backend: Backend) -> tuple[Any, ...]:
            return backend.source, backend.options.model_dump(exclude={"tokenizer", "chat"})

        same = (each for each in others if isinstance(each, LocalModel) and how_loaded(each) == how_loaded(self))
        self.weights = next(same, self).weights

    def _configure(self, config: Any) -> None:
        self._config = config
        limit, self.window = configs.limit_and_window(config)
        self.limit = limit and limit - self._virtual_tokens

    @classmethod
    def needs_one_process(cls, options: Options) -> str | None:
        return "device_map" if options.device_map else None

    def origin(self) -> tuple[str, str | None]:
        return self._checkpoint.tokenizer_home if self._checkpoint else super().origin()

    def check_rows(self, contexts: Sequence[Context]) -> None:
        first_row = contexts[0].row(contexts[0].branches[0])
        highest = max(*first_row, *(max(context.ids) for context in contexts))
        if self._vocabulary and highest >= self._vocabulary:
            problem = f"{self.label} knows {self._vocabulary} tokens, but its rows need token {highest}"
            raise UsageError(f"{problem}. Name the model's own tokenizer with --tokenizer.")
        self.weights.longest_row = max(self.weights.longest_row, *(context.row_length for context in contexts))

    def require_room(self) -> None:
        """Whoever gives a device map has placed the model themselves, perhaps partly on a disk."""
        if (checkpoint := self._checkpoint) and not self.options.device_map and not self._place(checkpoint).fits:
            dtype = self._dtype(checkpoint)
            raise refusal_to_probe(self.label, checkpoint.footprint, self.weights.longest_row, dtype, hardware())

    def describe_memory(self) -> str | None:
        if not self._checkpoint:
            return None
        placed, dtype = self._place(self._checkpoint), self._dtype(self._checkpoint)
        needs = f"{self.label} needs about {gigabytes(placed.needed)} {placed.where}, in {dtype}"
        return f"{needs}. {'That fits' if placed.fits else 'That does not fit'}: {hardware()}."

    @functools.cached_property
    def needs_all_ranks(self) -> bool:
        if self._checkpoint is None:
            return is_sharded(self.source)
        return not self.options.device_map and "distributed_config" in self._place(self._checkpoint).options

    @contextlib.contextmanager
    def kept_loaded(self) -> Iterator[None]:
        self.weights.users += 1
        try:
            yield
        finally:
            self.weights.users -= 1
            if not self.weights.users and self.weights.model is not None:
                self.weights.model = None
                if self._checkpoint:
                    gc.collect()  # hooks form cycles, in which a model would outlive the loading of the next

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """The model is left as it was found, in its mode too."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.kept_loaded())
            stack.callback(setattr, self, "way", None)
            if self.weights.model is None:
                with naming_lack_of_memory(f"loading {self.label}", _SMALLER):
                    self.weights.model = self._load(self._checkpoint) if self._checkpoint else self.source
            for module in () if self._checkpoint else self.model.modules():
                stack.callback(setattr, module, "training", module.training)
            self.model.eval()
            stack.enter_context(_without_cudnn_attention())
            for change in self._changes:
                with _blamed_on(change):
                    stack.enter_context(change.applied(unwrapped(self.model)))
            with fast_products(self._weight.device), naming_lack_of_memory(f"scoring {self.label}", _SMALLER):
                yield

    @property
    def model(self) -> Any:
        """The weights, while the back end is opened."""
        return self.weights.model

    @property
    def is_distgen(self) -> bool:
        return configs.is_distgen(self._config)

    @property
    def attention(self) -> str | None:
        """Name the implementation of its attention, which is known before any weights load."""
        if self._checkpoint:
            return self.options.attn_implementation or self._checkpoint.attention
        return attention_of(self.source)

    @property
    def has_adapter(self) -> bool:
        return bool(self._checkpoint.adapter if self._checkpoint else adapters.active_names(self.source))

    @property
    def _weight(self) -> Tensor:
        return next(self.model.parameters(), torch.empty(0))

    def facts(self) -> dict[str, str]:
        return {"device": describe_device(self._weight.device), "dtype": str(self._weight.dtype).removeprefix("torch.")}

    @torch.no_grad()
    def prepare(self, context: Context) -> str:
        demands = Demands.of(context)
        if self.way and self._checked_under and self._checked_under.cover(demands):
            self.way.forget_prefill()
        else:
            self.way, self._takes_batches = None, None  # which lets go of its cache
            with at_place(self.label):
                self.way = choose_way(self.model, context, self.window)
            # Other code may change its behaviour at any length, and a slow way may not be needed for an easier context.
            serves_easier_contexts = isinstance(self.way.scorer, KeepsPrefill) and runs_only_stock_code(self.model)
            self._checked_under = demands if serves_easier_contexts else None

        most = self._room_for_batches()
        has_room = 2 * context.row_length <= most
        if has_room and self._takes_batches is None:
            self._takes_batches = takes_batches(self.way, self.model, context)
        self._batch_tokens = most if has_room and self._takes_batches else 0
        return self.way.description

    def _room_for_batches(self) -> int:
        """Give the most tokens that a batch may have, or 0 if each context must go alone.

        A user's patch may take the first row for the only one. Ranks that share a model must take the same passes, so
        none of them could halve its batch alone.
        """
        if self.needs_all_ranks or any(change.runs_users_code for change in self._changes):
            return 0
        device = self.device if self._weight.is_meta else self._weight.device  # Offloaded weights lie on no device.
        tokens = batch_tokens(device)
        if device.type == "cpu" and not hardware().is_gpu and (checkpoint := self._checkpoint):
            while tokens and not hardware().fits(self._bytes_of_batch(checkpoint, tokens)):
                tokens //= 2
        return tokens

    def _bytes_of_batch(self, checkpoint: Checkpoint, tokens: int) -> float:
        """In short rows with many queries, there are logits for most tokens, in float32 and more than once."""
        logits = 8 * tokens * (self._vocabulary or 0)
        return checkpoint.footprint.probing(tokens, self._dtype(checkpoint), on_gpu=False) + logits

    def score(self, work: Work) -> Scores:
        assert self.way
        places = {context.branches[index].key: (context.number, index) for context, own in work for index in own}
        left = [
            (context, sorted((context.branches[index] for index in own), key=attrgetter("cut")))
            for context, own in work
        ]
        pads = hides_padding(self.way, self.model, self.window)
        while left:
            for batch in in_batches(left, self._batch_tokens, shares_starts=self.way.shares_starts, pads=pads):
                if (scores := self._score_if_it_fits(batch)) is None:
                    self.way.forget_prefill()
                    torch.cuda.empty_cache()
                    self._batch_tokens = batch.tokens // 2
                    break
                yield [(*places.pop(key), score) for key, score in scores.items()]
            left = [(context, branches) for context, branches in left if branches[0].key in places]

    def _score_if_it_fits(self, batch: Batch) -> dict[RowKey, Score] | None:
        """Give None if several contexts ran out of memory. Their tensors are freed with the error."""
        assert self.way
        try:
            return RowScorer(self.model, self.way, self.tokens, self.limit)(batch)
        except Exception as error:
            if len(batch.contexts) > 1 and is_out_of_memory(error):
                return None
            raise

    def logprob_tolerance(self) -> float:
        return _LOGPROB_NOISE.get(self._weight.dtype, 1e-3)

    def _dtype(self, checkpoint: Checkpoint) -> str:
        return checkpoint.stored_dtype if self.identity["dtype"] == _AS_STORED else self.identity["dtype"]

    def _place(self, checkpoint: Checkpoint) -> Placement:
        given = checkpoint.footprint, self.weights.longest_row, self._dtype(checkpoint), hardware(), self.device
        return place_for_probing(*given, can_shard=checkpoint.can_shard)

    def _load(self, checkpoint: Checkpoint) -> Any:
        dtype = "auto" if self.identity["dtype"] == _AS_STORED else self.identity["dtype"]
        if self.options.device_map:
            return checkpoint.load(dtype, device_map=self.options.device_map)
        model = checkpoint.load(dtype, **self._place(checkpoint).options)
        kept_on_cpu = "WORLD_SIZE" in os.environ or "ACCELERATE_USE_CPU" in os.environ
        on_apple_gpu = self.device.type == "cpu" and not kept_on_cpu and torch.backends.mps.is_available()
        return model.to("mps") if on_apple_gpu else model


def _default_dtype(checkpoint: Checkpoint, device: torch.device) -> str:
    """A GPU without bfloat16, such as a T4 or a V100, would take it only in kernels that build whole matrices."""
    if device.type == "cpu" or (checkpoint.stored_dtype == "bfloat16" and not hardware().has_bf16):
        return "float32"
    return _AS_STORED


@contextlib.contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """Torch prefers it on some GPUs, but it builds a plan for each new shape, and a probe has many shapes."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


@contextlib.contextmanager
def _blamed_on(change: ModelChange) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{flag(change.key)} {change.identity()}: {error}") from None
