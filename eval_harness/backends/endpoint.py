"""What the two routes of an OpenAI-compatible server share: rows are scored by greedy generation."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field

from ..errors import UsageError
from ..storage.manifests import ProbeManifest
from ..text.rows import Branch, Context
from . import configs
from .backend import BACKENDS, Backend, Halted, Score, Scores, Work
from .client import Client, Forbidden, Misconfigured, QuotaSpent, Refused, Reply, RequestFailed, require_openai
from .credentials import Credentials, public_url
from .grading import grade
from .routes import TRIAL_TEXT, TRIAL_TOKENS, answering_route
from .thinking import after_thinking

MAX_ERRORS_IN_A_ROW = 8
OLLAMA_CONTEXT = 4096  # by default. Past its context, it drops the earliest tokens and says nothing
Rows = Iterator[tuple[Context, int]]


class Endpoint(Backend):
    chosen_by = "endpoint"
    pace_options = ("api_key_env", "concurrency", "retries", "timeout")
    sees_weights = False
    route: ClassVar[str]
    spare_tokens: ClassVar[int]  # generated past the answer's length
    limit_names: ClassVar[tuple[str, ...]] = ("max_tokens",)  # what servers call the limit on new tokens
    trial_limits: ClassVar[tuple[int, ...]] = (TRIAL_TOKENS,)  # on new tokens. The first that is not refused is used
    # Servers fall back on the model's own sampling settings. The last two are vLLM's and llama.cpp's names.
    wishes: ClassVar[dict[str, Any]] = {
        "temperature": 0,
        "top_p": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
        "repetition_penalty": 1.0,
        "repeat_penalty": 1.0,
    }

    class Options(Backend.Options):
        endpoint: str
        api_key_env: str | None = None
        api: Literal["completions", "chat"] | None = None
        concurrency: int = Field(default=4, ge=1, le=256)
        retries: int = Field(default=4, ge=0, le=20)
        timeout: float = Field(default=120, gt=0)
        max_new_tokens: int | None = Field(default=None, ge=1)

    @classmethod
    def for_model(cls, source: Any, options: Any, held: ProbeManifest, *, offline: bool) -> type[Backend]:
        """The route that was asked for, or that the folder's scores are from, or that the server answers on."""
        require_openai()
        if not isinstance(source, str):
            raise UsageError("with an endpoint, name the model as the server does.")
        url = public_url(options.endpoint)
        if not offline:
            Credentials(url, options.api_key_env)  # a variable that is not set is refused before any work
        used = [curve.api or "completions" for curve in held.curves if curve.endpoint == url]
        if options.api or (used and held.scoring):
            return BACKENDS[options.api or used[0]]
        return BACKENDS[answering_route(url, source, options, offline=offline)]

    def __init__(self, label: str, source: Any, options: Options, device: torch.device) -> None:
        self._url = public_url(options.endpoint)
        super().__init__(label, source, options, device)
        self.identity = {
            "endpoint": self._url,
            "max_new_tokens": options.max_new_tokens,
            "served_name_sha256": hashlib.sha256(source.encode()).hexdigest()[:16],  # the name may be a path
        }
        if options.tokenizer in (None, source) and not self.stand_in:  # only then is its name a folder or Hub id too
            with contextlib.suppress(UsageError):
                self.limit, self.window = configs.limit_and_window(configs.load_config(source, options))
        self._spare, self._limit_name, self._parameters = self.spare_tokens, self.limit_names[0], dict(self.wishes)

    def wrap(self, prompt: Any) -> dict[str, Any]:
        """The part of a request that holds a prompt."""
        raise NotImplementedError

    def check_count(self, counted: int, context: Context, branch: Branch) -> None:
        """Raise `Halted` if the server's count of a row's prompt shows that it read something else."""
        raise NotImplementedError

    def check_rows(self, contexts: Sequence[Context]) -> None:
        allowed, needed = self.options.max_new_tokens, max(len(each.branches[0].answer) for each in contexts)
        if allowed and allowed < needed:
            raise UsageError(f"--max-new-tokens {allowed}: the answer alone takes {needed}. Raise it.")

    def new_tokens(self, branch: Branch) -> int:
        longest = max(map(len, (branch.answer, *branch.other_answers)))
        room = (self.limit or float("inf")) - branch.answer_start
        return self.options.max_new_tokens or int(min(longest + self._spare, room))

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        self._client = Client(self._url, self.options)
        with contextlib.closing(self._client):
            yield

    def facts(self) -> dict[str, str]:
        return {"device": "an endpoint", "dtype": ""}

    def refused_parameters(self) -> list[str]:
        return [
            *(name for name in self.wishes if name not in self._parameters),
            *self.limit_names[: self.limit_names.index(self._limit_name)],
        ]

    def prepare(self, context: Context) -> str:
        """One request, to fail early. If it is refused, a few tiny ones find out what this server accepts."""
        branch = context.branches[0]
        first_row = functools.partial(self.generate, context, branch)
        if self._refusal(first_row):
            self._agree_on_parameters()
            if self._refusal(first_row):
                self._spare = 0  # the row may fill the server's context
                if refusal := self._refusal(first_row):
                    checked = "--max-new-tokens" if self.options.max_new_tokens else "the model's name"
                    raise UsageError(
                        f"{self._url} refused the request ({refusal}). Check {checked} and --context-length."
                    )
        return "generation at an endpoint" + ("" if self.tokens.begins_reply else ", on its chat route")

    def _agree_on_parameters(self) -> None:
        """By trial, since no two servers word a refusal alike."""
        self._parameters = {}
        for limit, name in itertools.product(self.trial_limits, self.limit_names):
            self._limit_name = name
            trial = functools.partial(self.send, TRIAL_TEXT, limit)
            if not self._refusal(trial):
                break
        else:
            return
        for name, value in self.wishes.items():
            self._parameters[name] = value
            if self._refusal(trial):
                del self._parameters[name]

    def _refusal(self, request: Callable[[], Reply]) -> str | None:
        try:
            request()
        except Refused as error:
            return str(error)
        except Misconfigured as error:
            # OpenAI forbids logprobs on some models. The key is at fault only if a bare request is forbidden too.
            if isinstance(error, Forbidden) and self._parameters:
                return str(error)
            raise UsageError(error.advice) from None
        except RequestFailed:
            pass  # a busy server; the items will say so
        return None

    def send(self, prompt: Any, new_tokens: int) -> Reply:
        request = {"model": self.source, **self.wrap(prompt), self._limit_name: new_tokens, **self._parameters}
        return self._client.post(self.route, request)

    def generate(self, context: Context, branch: Branch) -> Reply:
        return self.send(self.prompt(context, branch), self.new_tokens(branch))

    def score(self, work: Work) -> Scores:
        """Rows that start alike follow each other on one connection, so that the server prefills their start once."""
        lanes, errors_in_a_row = _lanes(work, self.options.concurrency), 0
        running: dict[Future[Score], tuple[int, int, Rows]] = {}
        pool = ThreadPoolExecutor(self.options.concurrency)

        def send_next(lane: Rows) -> None:
            for rows in itertools.chain([lane], lanes):
                if row := next(rows, None):
                    context, index = row
                    running[pool.submit(self._score, context, context.branches[index])] = context.number, index, rows
                    return

        try:
            for _ in range(self.options.concurrency):
                send_next(iter(()))
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    score, (number, index, lane) = future.result(), running.pop(future)
                    yield [(number, index, score)]
                    errors_in_a_row = errors_in_a_row + 1 if score.status == "error" else 0
                    if errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
                        raise Halted(f"{errors_in_a_row} requests in a row failed, the last with: {score.error}")
                    send_next(lane)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _score(self, context: Context, branch: Branch) -> Score:
        try:
            reply = self.generate(context, branch)
        except QuotaSpent as error:
            raise Halted(error.advice.rstrip(".")) from None
        except RequestFailed as error:
            return Score("error", error=str(error))
        if reply.prompt_tokens:
            self.check_count(reply.prompt_tokens, context, branch)
        usage = {key: getattr(reply, key) for key in ("prompt_tokens", "cached_tokens", "completion_tokens")}
        usage = {"sent_tokens": branch.answer_start} | usage
        return replace(self._graded(reply, context, branch), output=reply.text, more=usage)

    def _graded(self, reply: Reply, context: Context, branch: Branch) -> Score:
        text_of, asked = self.tokens.answer_text, self.tokens.piece_text(branch.query)
        answers = [text_of(ids) for ids in (branch.answer, *branch.other_answers)]
        # A reply may repeat the words of the question.
        others = [text for text in map(text_of, context.candidates) if text not in answers and text not in asked]
        how: dict[str, Any] = {
            "question": asked,
            "prompt": "" if self.tokens.begins_reply else self.prompt(context, branch),
            "cut_short": reply.cut_short,
            "is_name": branch.is_name,
            "is_reply": not self.tokens.begins_reply,
        }
        verdicts = {answer: grade(reply.text, answer, others, **how) for answer in answers}
        status: Literal["ok", "unverified"] = "ok" if reply.prompt_tokens else "unverified"
        if given := [answer for answer, is_right in verdicts.items() if is_right]:
            return Score(status, True, _logprob(reply, given[0]), prediction=given[0])
        if None in verdicts.values() or is_unfinished(reply):
            return Score("unfinished", error="it was still thinking. Raise --max-new-tokens")
        prediction = (after_thinking(reply.text) or "").strip()
        if not prediction and (reply.thought or not self.tokens.begins_reply):
            return Score("error", error="the reply ended with no answer in it")
        return Score("unverified" if _may_have_shifted(reply) else status, False, prediction=prediction)


def is_unfinished(reply: Reply) -> bool:
    """Thinking that a server keeps to itself may show only in an empty reply."""
    return reply.cut_short and (reply.thought or not after_thinking(reply.text))


def _may_have_shifted(reply: Reply) -> bool:
    """Whether the model's thinking may have pushed the source out of its context."""
    length = (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)
    return reply.from_ollama and reply.thought and length > OLLAMA_CONTEXT


def _lanes(work: Work, connections: int) -> Iterator[Rows]:
    """The rows of each context, nearest cut first. Contexts that start alike share a lane, if that leaves enough."""

    def start_of(entry: tuple[Context, list[int]]) -> int:
        context = entry[0]
        if context.block is not None:
            return context.block
        return context.branches[0].example if context.shares_start else context.number

    groups = [list(entries) for _, entries in itertools.groupby(work, start_of)]
    for entries in groups if len(groups) >= connections else [[entry] for entry in work]:
        rows = [(context, index) for context, indices in entries for index in indices]
        yield iter(sorted(rows, key=lambda row: (row[0].number, row[0].branches[row[1]].cut)))


def _logprob(reply: Reply, answer: str) -> float | None:
    """Of the tokens that spell the answer. A server has them only for what it generated, so only for right answers."""
    ends = list(itertools.accumulate(len(token) for token, _ in reply.logprobs))
    spelt = "".join(token for token, _ in reply.logprobs)
    start = spelt.find(answer, len(spelt) - len(after_thinking(spelt) or ""))
    if start < 0:
        return None
    within = (
        start < end < start + len(answer) + len(token) for end, (token, _) in zip(ends, reply.logprobs, strict=True)
    )
    return sum(logprob for _, logprob in itertools.compress(reply.logprobs, within))
