"""Scoring with a transformers model in this process, by teacher forcing."""

import contextlib
import functools
import gc
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import field_validator
from torch import Tensor

from distgen_hf.training.cpu import fast_products
from distgen_hf.training.sharding import is_sharded

from ..errors import UsageError
from ..metrics.mistakes import CUT_SHORT
from ..runtime.hardware import gigabytes, hardware, naming_lack_of_memory
from ..runtime.ranks import describe_device
from ..text.rows import Branch, Context
from ..text.tokens import Ids
from . import adapters, configs, passes
from .backend import Backend, Halted, Score, Scores, Work, register_backend
from .branching import TOLERANCE, Scorer, choose_scorer
from .checkpoints import Checkpoint
from .decoding import Extent, completed, continuations, greedy_answers, with_next_token
from .grading import SPARE_TOKENS, grade, is_over
from .placement import Placement, place_for_probing, refusal_to_probe

DECODING_PASSES, PLAIN_DECODING_PASSES = 16, 3  # for a wrong answer, after the one that scores it
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_AS_STORED = "as stored"
_SMALLER = "Try a shorter --context-length, --dtype bfloat16, or more GPUs."


@register_backend("local")
class LocalModel(Backend):
    """A transformers model in this process."""

    gives_logprobs = True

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
            weights = self._checkpoint.fingerprint()
            default_dtype = "float32" if device.type == "cpu" else _AS_STORED
            dtype = default_dtype if options.dtype == "auto" else options.dtype
        elif isinstance(source, torch.nn.Module):
            if idle := options.model_fields_set & {"dtype", "device_map", "revision", "attn_implementation"}:
                raise UsageError(f"{min(idle)} does nothing for a model that is already in memory. Remove it.")
            config, weights = getattr(source, "config", None), configs.fingerprint_in_memory(source)
            virtual = adapters.virtual_tokens(source)
            dtype = str(next(source.parameters(), torch.empty(0)).dtype).removeprefix("torch.")
        else:
            kind = type(source).__name__
            raise UsageError(f"cannot probe a {kind}. Give a Hub id, a folder or a transformers model.")
        super().__init__(label, source, options, device)
        self.limit, self.window = configs.limit_and_window(config)
        self.limit = self.limit and self.limit - virtual
        self.identity = {"weights": weights, "dtype": dtype}
        if options.attn_implementation:
            self.identity["attn_implementation"] = options.attn_implementation
        self._vocabulary = getattr(config.get_text_config(), "vocab_size", None) if config else None
        self._vocabulary = self._checkpoint.vocabulary_size if self._checkpoint else self._vocabulary
        self._passes: Scorer = passes.plain
        self._model: Any = None
        self._longest_row = 0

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
        self._longest_row = max(self._longest_row, *(context.row_length for context in contexts))

    def require_room(self) -> None:
        """Whoever gives a device map has placed the model themselves, perhaps partly on a disk."""
        if (checkpoint := self._checkpoint) and not self.options.device_map and not self._place(checkpoint).fits:
            dtype = self._dtype(checkpoint)
            raise refusal_to_probe(self.label, checkpoint.footprint, self._longest_row, dtype, hardware())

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
    def opened(self) -> Iterator[None]:
        """A model that was already in memory is left in the mode that it was in."""
        with naming_lack_of_memory(f"loading {self.label}", _SMALLER):
            self._model = self._load(self._checkpoint) if self._checkpoint else self.source
        modes = {module: module.training for module in self._model.modules()} if self._checkpoint is None else {}
        self._model.eval()
        try:
            with fast_products(), naming_lack_of_memory(f"scoring {self.label}", _SMALLER):
                yield
        finally:
            self._model, self._passes = None, passes.plain
            for module, training in modes.items():
                module.training = training
            if self._checkpoint:
                gc.collect()  # hooks form cycles, in which a model would outlive the loading of the next

    @property
    def model(self) -> Any:
        """The weights, while the back end is opened."""
        return self._model

    @property
    def has_adapter(self) -> bool:
        return bool(self._checkpoint.adapter if self._checkpoint else adapters.active_names(self.source))

    @property
    def _weight(self) -> Tensor:
        return next(self._model.parameters(), torch.empty(0))

    def facts(self) -> dict[str, str]:
        return {"device": describe_device(self._weight.device), "dtype": str(self._weight.dtype).removeprefix("torch.")}

    @torch.no_grad()
    def prepare(self, context: Context) -> str:
        self._require_causal(context)
        self._passes, description = choose_scorer(self._model, context, self.window)
        return description

    def score(self, work: Work) -> Scores:
        for context, indices in work:
            indices = sorted(indices, key=lambda index: context.branches[index].cut)
            branches = [context.branches[index] for index in indices]
            scores = self._score_branches(context, branches)
            yield [(context.number, index, score) for index, score in zip(indices, scores, strict=True)]

    @torch.no_grad()
    def _score_branches(self, context: Context, branches: list[Branch]) -> list[Score]:
        more_passes = PLAIN_DECODING_PASSES if self._passes is passes.plain else DECODING_PASSES
        extent, scores = Extent(more_passes, self._longest_answer, self._has_ended_its_line), list[Score]()
        for extended, forward in self._passes(self._model, context, list(map(with_next_token, branches))):
            group = branches[len(scores) : len(scores) + len(extended)]
            with_next = forward(extended)
            logits, next_tokens = [each[:-1] for each in with_next], [int(each[-1].argmax()) for each in with_next]
            answers = greedy_answers(forward, context, group, logits, extent)
            for index, branch in enumerate(group):
                if answers[index] != branch.answer:
                    known = (*branch.other_answers, *context.candidates)
                    fitting = (ids for ids in known if len(ids) <= self._room(branch))
                    answers[index] = completed(forward, branch, answers[index], fitting)
            graded = self._grade(forward, group, answers, next_tokens)
            scores += map(self._score, logits, group, graded)
        return scores

    def _grade(
        self, forward: passes.Forward, group: list[Branch], answers: list[Ids], next_tokens: list[int]
    ) -> list[tuple[bool, str]]:
        """Whether each is right, and its prediction. A right answer must also end, as a server's must."""
        graded, accepted, begun = [], dict[int, Branch](), list[Ids]()
        for index, (branch, answer) in enumerate(zip(group, answers, strict=True)):
            graded.append((False, self._prediction(branch, answer)))
            if starts := [ids for ids in (branch.answer, *branch.other_answers) if answer[: len(ids)] == ids]:
                accepted[index] = replace(branch, answer=max(starts, key=len))
                begun.append([next_tokens[index]] if accepted[index].answer == branch.answer else [])
        endings = continuations(forward, list(accepted.values()), begun, self._has_ended)
        for (index, branch), ending in zip(accepted.items(), endings, strict=True):
            text, following = self.tokens.answer_text(branch.answer), self._as_text(ending)
            ends_there = bool(grade(text + following, text, is_name=branch.is_name))
            graded[index] = ends_there, text if ends_there else text + following.rstrip()
        return graded

    def _longest_answer(self, branch: Branch) -> int:
        """Free text may well be longer than the right answer, and still share its words."""
        if not branch.is_free_text:
            return len(branch.answer)
        return int(max(min(len(branch.answer) + SPARE_TOKENS, self._room(branch)), len(branch.answer)))

    def _has_ended_its_line(self, branch: Branch, answer: Ids) -> bool:
        return branch.is_free_text and "\n" in self._as_text(answer).lstrip(" ")

    def _prediction(self, branch: Branch, answer: Ids) -> str:
        if self._has_ended_its_line(branch, answer):
            return self._as_text(answer).partition("\n")[0].strip()
        return self.tokens.answer_text(answer) + (CUT_SHORT if len(answer) < self._longest_answer(branch) else "")

    def _has_ended(self, branch: Branch, ending: Ids) -> bool:
        has_no_room = len(branch.answer) + len(ending) > self._room(branch)
        answer = self.tokens.answer_text(branch.answer)
        return (
            has_no_room
            or len(ending) >= (1 if branch.is_name else SPARE_TOKENS)
            or is_over(answer, self._as_text(ending))
        )

    def _as_text(self, ending: Ids) -> str:
        """A special token ends the answer, as a line break would."""
        plain = list(itertools.takewhile(lambda token: token not in self.tokens.special_ids, ending))
        return self.tokens.piece_text(plain) + ("\n" if len(plain) < len(ending) else "")

    def _room(self, branch: Branch) -> float:
        """The tokens that the model can read after the query."""
        return (self.limit or math.inf) - branch.answer_start

    def _score(self, logits: Tensor, branch: Branch, graded: tuple[bool, str]) -> Score:
        logprobs = _logprobs(logits, branch)
        if logprobs.isnan().any():
            raise Halted(f"its logits are NaN in {self.facts()['dtype']}. Try --dtype float32")
        right = logits.argmax(dim=-1).cpu() == torch.tensor(branch.answer)
        total = max(float(logprobs.sum()), torch.finfo(torch.float32).min)  # JSON has no infinity
        exact_match, prediction = graded
        return Score("ok", exact_match, total, int(right.sum()) / len(right), prediction=prediction)

    def _require_causal(self, context: Context) -> None:
        """A model that sees the answer before it predicts it would score perfectly."""
        branch = context.branches[0]
        query, answer = branch.query, branch.answer[:1]
        other = [token for token in query if token != answer[0]][:1]
        rows = [Branch(0, None, None, 0, query, following * 2) for following in (answer, other)]
        one, two = (logits[0].float() for logits in passes.whole_rows(self._model, Context(0, [], [], [], []), rows))
        if (one - two).std() > TOLERANCE.get(self._weight.dtype, 0) * one.std():
            raise UsageError(f"{self.label} is not a causal language model: it sees the tokens that follow.")

    def _dtype(self, checkpoint: Checkpoint) -> str:
        return checkpoint.stored_dtype if self.identity["dtype"] == _AS_STORED else self.identity["dtype"]

    def _place(self, checkpoint: Checkpoint) -> Placement:
        given = checkpoint.footprint, self._longest_row, self._dtype(checkpoint), hardware(), self.device
        return place_for_probing(*given, can_shard=checkpoint.can_shard)

    def _load(self, checkpoint: Checkpoint) -> Any:
        dtype = "auto" if self.identity["dtype"] == _AS_STORED else self.identity["dtype"]
        if self.options.device_map:
            return checkpoint.load(dtype, device_map=self.options.device_map)
        model = checkpoint.load(dtype, **self._place(checkpoint).options)
        kept_on_cpu = "WORLD_SIZE" in os.environ or "ACCELERATE_USE_CPU" in os.environ
        on_apple_gpu = self.device.type == "cpu" and not kept_on_cpu and torch.backends.mps.is_available()
        return model.to("mps") if on_apple_gpu else model


def _logprobs(logits: Tensor, branch: Branch) -> Tensor:
    return logits.float().log_softmax(dim=-1)[range(len(branch.answer)), branch.answer].cpu()
