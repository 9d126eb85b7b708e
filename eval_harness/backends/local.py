"""Scoring with a transformers model in this process, by teacher forcing."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import torch
from pydantic import field_validator
from torch import Tensor
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

from ..errors import UsageError
from ..metrics.mistakes import CUT_SHORT
from ..runtime.loading import load_whole, loading
from ..runtime.ranks import describe_device
from ..text.rows import Branch, Context
from ..text.tokens import Ids
from . import configs, passes
from .backend import Backend, Halted, Score, Scores, Work, register_backend
from .decoding import completed, greedy_answers

Passes = Callable[[Any, Context, Sequence[Branch]], passes.Groups]
DECODING_PASSES, PLAIN_DECODING_PASSES = 16, 3  # for a wrong answer, after the one that scores it
_TOLERANCE = {torch.float32: 5e-4, torch.float64: 5e-4, torch.float16: 0.05, torch.bfloat16: 0.3}  # of a logprob
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_AS_STORED = "as stored"


@register_backend("local")
class LocalModel(Backend):
    """A transformers model in this process."""

    gives_logprobs = True

    class Options(Backend.Options):
        dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
        device_map: Any = None

        @field_validator("dtype", mode="before")
        @classmethod
        def _spell_dtype(cls, given: Any) -> str:
            name = str(given).removeprefix("torch.").lower()
            return _DTYPES.get(name, name)

    def __init__(self, label: str, source: Any, options: Options, device: torch.device) -> None:
        if isinstance(source, str):
            config = configs.load_config(source, options)
            configs.require_causal(label, config)
            weights = configs.stored_fingerprint(source, options.revision)
            default_dtype = "float32" if device.type == "cpu" else _AS_STORED
            dtype = default_dtype if options.dtype == "auto" else options.dtype
        elif isinstance(source, torch.nn.Module):
            for option in options.model_fields_set & {"dtype", "device_map", "revision"}:
                raise UsageError(f"{option} does nothing for a model that is already in memory. Remove it.")
            config, weights = getattr(source, "config", None), configs.fingerprint_in_memory(source)
            dtype = str(next(source.parameters(), torch.empty(0)).dtype).removeprefix("torch.")
        else:
            kind = type(source).__name__
            raise UsageError(f"cannot probe a {kind}. Give a Hub id, a folder or a transformers model.")
        super().__init__(label, source, options, device)
        self.limit, self.window = configs.limit_and_window(config)
        self.identity = {"weights": weights, "dtype": dtype}
        self._vocabulary = getattr(config.get_text_config(), "vocab_size", None) if config else None
        self._passes: Passes = passes.plain
        self._model: Any = None

    @classmethod
    def needs_one_process(cls, options: Options) -> str | None:
        return "device_map" if options.device_map else None

    def check_rows(self, contexts: Sequence[Context]) -> None:
        first_row = contexts[0].row(contexts[0].branches[0])
        highest = max(*first_row, *(max(context.ids) for context in contexts))
        if self._vocabulary and highest >= self._vocabulary:
            problem = f"{self.label} knows {self._vocabulary} tokens, but its rows need token {highest}"
            raise UsageError(f"{problem}. Name the model's own tokenizer with --tokenizer.")

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """A model that was already in memory is left in the mode that it was in."""
        model = self._from_pretrained() if isinstance(self.source, str) else self.source
        modes = {module: module.training for module in model.modules()}
        self._model = model.eval()
        try:
            yield
        finally:
            self._model, self._passes = None, passes.plain
            for module, training in modes.items():
                module.training = training

    @property
    def _weight(self) -> Tensor:
        return next(self._model.parameters(), torch.empty(0))

    def facts(self) -> dict[str, str]:
        return {"device": describe_device(self._weight.device), "dtype": str(self._weight.dtype).removeprefix("torch.")}

    @torch.inference_mode()
    def prepare(self, context: Context) -> str:
        """Choose the fastest way that is exact. Known hazards rule a way out; then it must match a plain pass."""
        self._require_causal(context)
        self._passes = passes.plain
        if self._rescales_by_length():
            return "plain passes, since this model's RoPE depends on the row's length"
        by_cut = sorted(context.branches, key=lambda branch: branch.cut)
        branches = by_cut[: passes.branches_per_pass(context.branches[0])]
        ways: dict[Passes, str] = {passes.in_turn: "one prefill, queries in turn"}
        if self._obeys_positions(len(context.ids) + sum(len(each.query + each.answer) for each in context.branches)):
            ways = {passes.together: "one prefill, queries side by side"} | ways
            if context.shares_start:
                ways = {passes.SharingStarts(): "one prefill of the start that a record's rows share"} | ways

        # A fault shows most in the branch that lies farthest from its own place: the last, or the earliest cut.
        checked = [-1] if branches[0].cut == branches[-1].cut else [0, -1]
        expected = self._answer_logprobs(passes.plain, context, [branches[place] for place in checked])
        for way, description in ways.items():
            with contextlib.suppress(Exception):  # a model that cannot branch fails in ways of its own
                if isinstance(way, passes.SharingStarts):  # so that the check has something to crop
                    way.prefill(self._model, context.ids[: branches[-1].cut // 2] + branches[0].query)
                found = self._answer_logprobs(way, context, branches)[checked]
                if (found - expected).sum(dim=-1).abs().max() <= _TOLERANCE.get(self._weight.dtype, 0):
                    self._passes = way
                    return description
        return "plain passes, since this model's cache does not branch exactly"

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
        for group, forward in self._passes(self._model, context, branches):
            logits = forward(group)
            answers = greedy_answers(forward, group, logits, context.candidates, more_passes)
            for each, branch, answer in zip(logits, group, answers, strict=True):
                if answer != branch.answer:
                    room = (self.limit or math.inf) - branch.answer_start
                    known = (*branch.other_answers, *context.candidates)
                    answer = completed(forward, branch, answer, (ids for ids in known if len(ids) <= room))
                scores.append(self._score(each, branch, answer))
        return scores

    def _score(self, logits: Tensor, branch: Branch, answer: Ids) -> Score:
        logprobs = _logprobs(logits, branch)
        if logprobs.isnan().any():
            raise Halted(f"its logits are NaN in {self.facts()['dtype']}. Try --dtype float32")
        right = logits.argmax(dim=-1).cpu() == torch.tensor(branch.answer)
        total = max(float(logprobs.sum()), torch.finfo(torch.float32).min)  # JSON has no infinity
        accepted = [ids for ids in (branch.answer, *branch.other_answers) if answer[: len(ids)] == ids]
        given = accepted[0] if accepted else answer
        prediction = self.tokens.answer_text(given) + CUT_SHORT * (not accepted and len(answer) < len(branch.answer))
        return Score("ok", bool(accepted), total, int(right.sum()) / len(right), prediction=prediction)

    def _answer_logprobs(self, way: Passes, context: Context, branches: list[Branch]) -> Tensor:
        logits = (each for group, forward in way(self._model, context, branches) for each in forward(group))
        return torch.stack([_logprobs(each, branch) for each, branch in zip(logits, branches, strict=True)])

    def _obeys_positions(self, length: int) -> bool:
        """Windows and ALiBi count places in the cache, which branches side by side push apart."""
        takes_positions = "position_ids" in inspect.signature(self._model.forward).parameters
        alibi = getattr(getattr(self._model, "config", None), "alibi", False)
        return takes_positions and not alibi and (self.window or length) >= length

    def _rescales_by_length(self) -> bool:
        config = getattr(self._model, "config", None)
        rope = str(getattr(config.get_text_config(), "rope_parameters", "")) if config else ""
        return "'dynamic'" in rope or "'longrope'" in rope

    def _require_causal(self, context: Context) -> None:
        """A model that sees the answer before it predicts it would score perfectly."""
        branch = context.branches[0]
        query, answer = branch.query, branch.answer[:1]
        other = [token for token in query if token != answer[0]][:1]
        rows = [Branch(0, None, None, 0, query, following) for following in (answer, other)]
        one, two = (logits.float() for logits in passes.whole_rows(self._model, Context(0, [], [], [], []), rows))
        if (one - two).abs().max() > _TOLERANCE.get(self._weight.dtype, 0) * one.std():
            raise UsageError(f"{self.label} is not a causal language model: it sees the tokens that follow.")

    def _from_pretrained(self) -> Any:
        source, options, dtype = self.source, self.options, self.identity["dtype"]
        with loading(source):
            lenient = {"revision": options.revision, "_raise_exceptions_for_missing_entries": False}
            if not any(cached_file(source, f"model.safetensors{end}", **lenient) for end in ("", ".index.json")):
                problem = f"{source} has no safetensors weights"
                raise UsageError(f"{problem}. Pickled weights are never loaded; convert them.")
            model = load_whole(
                AutoModelForCausalLM,
                source,
                source,
                surplus_ok=True,  # such as a vision tower
                revision=options.revision,
                trust_remote_code=options.trust_remote_code,
                dtype="auto" if dtype == _AS_STORED else dtype,
                device_map=options.device_map,
            )
        return model if options.device_map else model.to(self.device)


def _logprobs(logits: Tensor, branch: Branch) -> Tensor:
    return logits.float().log_softmax(dim=-1)[range(len(branch.answer)), branch.answer].cpu()
