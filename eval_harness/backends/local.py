"""Scoring with a transformers model in this process, by teacher forcing."""

import contextlib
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

from ..errors import UsageError
from ..metrics.mistakes import CUT_SHORT
from ..runtime.ranks import describe_device
from ..text.rows import Branch, Context
from ..text.tokens import Ids
from . import adapters, configs, passes
from .backend import Backend, Halted, Score, Scores, Work, register_backend
from .branching import TOLERANCE, Scorer, choose_scorer
from .checkpoints import Checkpoint
from .decoding import completed, continuations, greedy_answers, with_next_token
from .grading import SPARE_TOKENS, gives_name, grade, is_over

DECODING_PASSES, PLAIN_DECODING_PASSES = 16, 3  # for a wrong answer, after the one that scores it
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_AS_STORED = "as stored"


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
        self._passes: Scorer = passes.plain
        self._model: Any = None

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

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """A model that was already in memory is left in the mode that it was in."""
        self._model = self._load(self._checkpoint) if self._checkpoint else self.source
        modes = {module: module.training for module in self._model.modules()} if self._checkpoint is None else {}
        self._model.eval()
        try:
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

    @torch.inference_mode()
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

    @torch.inference_mode()
    def _score_branches(self, context: Context, branches: list[Branch]) -> list[Score]:
        more_passes = PLAIN_DECODING_PASSES if self._passes is passes.plain else DECODING_PASSES
        scores = list[Score]()
        for extended, forward in self._passes(self._model, context, list(map(with_next_token, branches))):
            group = branches[len(scores) : len(scores) + len(extended)]
            with_next = forward(extended)
            logits, next_tokens = [each[:-1] for each in with_next], [int(each[-1].argmax()) for each in with_next]
            answers = greedy_answers(forward, group, logits, context.candidates, more_passes)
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
            is_cut_short = len(answer) < len(branch.answer)
            graded.append((False, self.tokens.answer_text(answer) + (CUT_SHORT if is_cut_short else "")))
            if starts := [ids for ids in (branch.answer, *branch.other_answers) if answer[: len(ids)] == ids]:
                accepted[index] = replace(branch, answer=max(starts, key=len))
                begun.append([next_tokens[index]] if accepted[index].answer == branch.answer else [])
        endings = continuations(forward, list(accepted.values()), begun, self._has_ended)
        for (index, branch), ending in zip(accepted.items(), endings, strict=True):
            text, following = self.tokens.answer_text(branch.answer), self._as_text(ending)
            ends_there = gives_name(text + following, text) if branch.is_name else bool(grade(text + following, text))
            graded[index] = ends_there, text if ends_there else text + following.rstrip()
        return graded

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

    def _load(self, checkpoint: Checkpoint) -> Any:
        model = checkpoint.load("auto" if self.identity["dtype"] == _AS_STORED else self.identity["dtype"])
        kept_on_cpu = "WORLD_SIZE" in os.environ or "ACCELERATE_USE_CPU" in os.environ
        on_apple_gpu = self.device.type == "cpu" and not kept_on_cpu and torch.backends.mps.is_available()
        return model if self.options.device_map else model.to("mps" if on_apple_gpu else self.device)


def _logprobs(logits: Tensor, branch: Branch) -> Tensor:
    return logits.float().log_softmax(dim=-1)[range(len(branch.answer)), branch.answer].cpu()
