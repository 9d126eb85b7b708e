"""Scoring through an OpenAI-compatible `/completions` endpoint, by greedy generation."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import torch
from pydantic import Field

from ..errors import UsageError
from ..text.rows import Branch, Context
from . import configs
from .backend import Backend, Halted, Score, Scores, Work, register_backend
from .client import Client, Completion, Misconfigured, Refused, RequestFailed, public_url, require_openai
from .grading import grade, spoken

SPARE_TOKENS = 4  # generated past the answer, to see that it ends there
MAX_ERRORS_IN_A_ROW = 8
# Servers fall back on the model's own sampling settings. These are vLLM's and llama.cpp's names for "no penalty".
_NO_PENALTY = {"repetition_penalty": 1.0, "repeat_penalty": 1.0}


@register_backend("completions")
class Completions(Backend):
    """A server that continues a prompt."""

    chosen_by = "endpoint"
    pace_options = ("concurrency", "retries", "timeout")

    class Options(Backend.Options):
        endpoint: str
        concurrency: int = Field(default=4, ge=1, le=256)
        retries: int = Field(default=4, ge=0, le=20)
        timeout: float = Field(default=120, gt=0)
        max_new_tokens: int | None = Field(default=None, ge=1)

    def __init__(self, label: str, source: Any, options: Options, device: torch.device) -> None:
        require_openai()
        if not isinstance(source, str):
            raise UsageError("with an endpoint, name the model as the server does.")
        self._url = public_url(options.endpoint)
        super().__init__(label, source, options, device)
        self.identity = {
            "endpoint": self._url,
            "max_new_tokens": options.max_new_tokens,
            "served_name_sha256": hashlib.sha256(source.encode()).hexdigest()[:16],  # the name may be a path
        }
        if options.tokenizer in (None, source):  # only then is the server's name for it a folder or Hub id too
            with contextlib.suppress(UsageError):
                self.limit, self.window = configs.limit_and_window(configs.load_config(source, options))
        self._spare = SPARE_TOKENS
        self._extras: dict[str, Any] | None = _NO_PENALTY

    def check_rows(self, contexts: Sequence[Context]) -> None:
        allowed, needed = self.options.max_new_tokens, max(len(each.branches[0].answer) for each in contexts)
        if allowed and allowed < needed:
            raise UsageError(f"--max-new-tokens {allowed}: the answer alone takes {needed}. Raise it.")

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        self._client = Client(self._url, retries=self.options.retries, timeout=self.options.timeout)
        with contextlib.closing(self._client):
            yield

    def facts(self) -> dict[str, str]:
        return {"device": "an endpoint", "dtype": ""}

    def prepare(self, context: Context) -> str:
        """One request, to fail early and to learn what this server accepts."""
        for spare, extras in itertools.product((SPARE_TOKENS, 0), (_NO_PENALTY, None)):
            self._spare, self._extras = spare, extras  # the first form that it takes is used from here on
            try:
                self._request(context, context.branches[0])
            except Refused as error:
                refusal = str(error)
                continue
            except Misconfigured as error:
                raise UsageError(error.advice) from None
            except RequestFailed:
                pass  # a busy server; the items will say so
            return "generation at an endpoint"
        raise UsageError(f"{self._url} refused the request ({refusal}). Check the model's name and --context-length.")

    def score(self, work: Work) -> Scores:
        rows = ((context, index) for context, indices in work for index in indices)
        running: dict[Future[Score], tuple[int, int]] = {}
        errors_in_a_row = 0
        pool = ThreadPoolExecutor(self.options.concurrency)
        try:
            while True:
                for context, index in itertools.islice(rows, self.options.concurrency - len(running)):
                    running[pool.submit(self._score, context, context.branches[index])] = context.number, index
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    score = future.result()
                    yield [(*running.pop(future), score)]
                    errors_in_a_row = errors_in_a_row + 1 if score.status == "error" else 0
                    if errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                        raise Halted(f"{errors_in_a_row} requests in a row failed, the last with: {score.error}")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _score(self, context: Context, branch: Branch) -> Score:
        try:
            reply = self._request(context, branch)
        except RequestFailed as error:
            return Score("error", error=str(error))
        if reply.prompt_tokens and reply.prompt_tokens != branch.answer_start:
            raise Halted(
                f"the server counted {reply.prompt_tokens} prompt tokens where we sent {branch.answer_start}, so it "
                "truncates or has another tokenizer. Check --tokenizer, and the server's context size"
            )
        candidates = [self.tokens.answer_text(ids) for ids in context.candidates]
        right = grade(reply.text, self.tokens.text(branch.answer), candidates, cut_short=reply.cut_short)
        if right is None:
            return Score("unfinished", output=reply.text, error="it was still thinking. Raise --max-new-tokens")
        prediction = spoken(reply.text, self.tokens.text(branch.answer), right=right)
        return Score("ok" if reply.prompt_tokens else "unverified", right, output=reply.text, prediction=prediction)

    def _request(self, context: Context, branch: Branch) -> Completion:
        """Text, which every server takes, where it gives our tokens back. Otherwise the token ids themselves."""
        tokens, ids = self.tokens, context.row(branch)[: branch.answer_start]
        text = tokens.text(ids[len(tokens.automatic) :])
        room = (self.limit or float("inf")) - len(ids)
        return self._client.complete(
            self.source,
            prompt=text if tokens.tokenizer.encode(text, verbose=False) == ids else ids,
            max_tokens=self.options.max_new_tokens or int(min(len(branch.answer) + self._spare, room)),
            temperature=0,
            top_p=1,
            frequency_penalty=0,
            extra_body=self._extras,
        )
