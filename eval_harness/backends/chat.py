"""Scoring through a server's `/chat/completions`. A row is one user's message, and the reply is left to the model."""

import secrets
from dataclasses import replace
from typing import Any

import torch

from ..errors import UsageError
from ..runtime.loading import load_tokenizer
from ..text.rows import Branch, Context
from ..text.tokens import Tokens
from .backend import Halted, Scores, Work, register_backend
from .client import CHAT, Refused, Reply, RequestFailed
from .endpoint import Endpoint, is_unfinished
from .routes import TRIAL_TEXT, TRIAL_TOKENS, own_tokenizer
from .thinking import after_thinking

STAND_IN = "openai-community/gpt2"  # small, public, and close to hosted models' counts of English
THINKING_TOKENS = (8192, 2048, 512)  # the first that the server has room for
_NO_THINKING = "chat_template_kwargs"
_JOIN_TOKENS = 2  # that a message may lose where it meets the template
_LEAST_SHARE = 0.6  # of a stand-in's count of plain English. A server that counts less has cut the prompt
_HALVING_TOKENS = 8  # by which the counts of a message's halves may exceed that of the whole


@register_backend("chat")
class Chat(Endpoint):
    """A server that replies to a message."""

    route = CHAT
    spare_tokens = 64  # for a sentence around the answer
    limit_names = ("max_tokens", "max_completion_tokens")
    trial_limits = (TRIAL_TOKENS, *THINKING_TOKENS)
    wishes = Endpoint.wishes | {"logprobs": True, _NO_THINKING: {"enable_thinking": False}}

    def __init__(self, label: str, source: Any, options: Endpoint.Options, device: torch.device) -> None:
        super().__init__(label, source, options, device)
        self.identity |= {"api": "chat", "stand_in": self.stand_in}
        self._thinking_tokens: int | None = None  # once the model has been seen to think
        self._whole_up_to = 0  # the longest message that the server was seen to count in full

    def load_tokens(self) -> Tokens:
        options = self.options
        if options.tokenizer is not None:
            tokenizer = load_tokenizer(options.tokenizer, trust_remote_code=options.trust_remote_code)
        elif (tokenizer := own_tokenizer(self.source, options)) is None:
            self.stand_in = STAND_IN
            try:
                tokenizer = load_tokenizer(STAND_IN)
            except UsageError as error:
                raise UsageError(
                    f"{error} It stands in for that of {self.label}, which --tokenizer can name."
                ) from None
        return Tokens(tokenizer, chat=True, name=self.label, begins_reply=False)

    def prompt(self, context: Context, branch: Branch) -> str:
        return self.tokens.message(context.row(branch)[: branch.answer_start])

    def wrap(self, prompt: Any) -> dict[str, Any]:
        return {"messages": [{"role": "user", "content": prompt}]}

    def send(self, prompt: Any, new_tokens: int) -> Reply:
        """Where the template opens the thinking, a reply that is cut short in it has no tag at all."""
        reply = super().send(prompt, new_tokens)
        if reply.thought and not (reply.text.strip() or reply.cut_short) and _NO_THINKING in self._parameters:
            # Some of vLLM's parsers wait for the end of thinking that never began, and so take the answer for it.
            self._parameters = {name: value for name, value in self._parameters.items() if name != _NO_THINKING}
            reply = super().send(prompt, new_tokens)
        untagged = reply.cut_short and after_thinking(reply.text) == reply.text
        return replace(reply, thought=True) if untagged and self.tokens.turn.rstrip().endswith("<think>") else reply

    def generate(self, context: Context, branch: Branch) -> Reply:
        """Room for thinking is given only to a model that thinks, since any other may use it to ramble."""
        prompt = self.prompt(context, branch)
        if self._thinking_tokens:
            return self.send(prompt, self._thinking_tokens)
        try:
            reply = super().generate(context, branch)
        except Refused:  # OpenAI says so when thinking uses up the limit
            if with_room := self._with_room_to_think(prompt):
                return with_room
            raise
        may_think = is_unfinished(reply) or (reply.cut_short and self.stand_in)  # whose template is unknown
        return (may_think and self._with_room_to_think(prompt)) or reply

    def _with_room_to_think(self, prompt: str) -> Reply | None:
        for budget in () if self.options.max_new_tokens else THINKING_TOKENS:
            try:
                reply = self.send(prompt, budget)
            except Refused:
                continue
            self._thinking_tokens = budget
            return reply
        return None

    def score(self, work: Work) -> Scores:
        """A stand-in's counts cannot show that a server cuts a little. So the first miss has that looked into."""
        rows = {(each.number, index): (each, each.branches[index]) for each, indices in work for index in indices}
        is_checked = not self.stand_in
        for batch in super().score(work):
            missed = (rows[number, index] for number, index, score in batch if score.exact_match is False)
            if not is_checked and any(branch.source_span for _, branch in missed):
                is_checked = self._require_whole(self.prompt(*max(rows.values(), key=lambda row: row[1].answer_start)))
            yield batch

    def _require_whole(self, message: str) -> bool:
        """By the server's own counts, a message is as long as its two halves. False if a request failed."""
        middle = len(message) // 2
        try:
            texts = (message, message[:middle], message[middle:], TRIAL_TEXT)
            whole, first, second, template = map(self._uncached_count, texts)
        except RequestFailed:
            return False
        if whole < first + second - template - _HALVING_TOKENS:
            counts = f"{whole} prompt tokens in a row, and {first + second - template} in its two halves"
            raise Halted(f"the server counted {counts}, so it truncates. Check the server's context size")
        return True

    def check_count(self, counted: int, context: Context, branch: Branch) -> None:
        """The server's template may differ from ours by a few tokens, which shift no distance."""
        message = self.prompt(context, branch)
        sent = self._count(message)
        if self.stand_in:  # other scripts take far fewer tokens in other tokenizers
            least = _LEAST_SHARE * self._count(message.encode("ascii", "ignore").decode())
        else:
            least = sent - _JOIN_TOKENS
        if counted < least and sent > self._whole_up_to and not self._only_leaves_out_its_cache(message, least):
            other = "" if self.stand_in else " or has another tokenizer"
            raise Halted(
                f"the server counted {counted} prompt tokens where we sent {sent}, so it truncates{other}. "
                "Check the server's context size" + ("" if self.stand_in else ", and --tokenizer")
            )

    def _only_leaves_out_its_cache(self, message: str, least: float) -> bool:
        """Older builds of Ollama do not count the tokens that they have cached."""
        try:
            is_whole = self._uncached_count(message) >= least
        except RequestFailed:
            return False
        if is_whole:
            self._whole_up_to = max(self._whole_up_to, self._count(message))
        return is_whole

    def _uncached_count(self, text: str) -> int:
        """A number at the start keeps the server from finding the text in its cache."""
        return (
            self.send(f"{secrets.randbelow(1000):03} {text}", self._thinking_tokens or TRIAL_TOKENS).prompt_tokens or 0
        )

    def _count(self, text: str) -> int:
        """Not by `user_text`, which switches a setting of the tokenizer that other threads are using."""
        return len(self.tokens.tokenizer.encode(text, add_special_tokens=False, verbose=False))
