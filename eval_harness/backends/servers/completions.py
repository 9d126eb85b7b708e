"""Scoring through a server's `/completions`, on the very rows that a local model gets."""

from typing import Any

from ...errors import ContextExceeded, Halted, UsageError
from ...text.rows import Branch, Context
from ...text.tokens import Ids, Tokens
from ..backend import register_backend
from ..grading import SPARE_TOKENS, after_thinking
from .client import COMPLETIONS, Reply
from .endpoint import Endpoint

_LEAST_SHARE = 0.8  # of our count of a prompt, below which no other way to split it is a likely cause


@register_backend("completions")
class Completions(Endpoint):
    """A server that continues a prompt."""

    route = COMPLETIONS
    spare_tokens = SPARE_TOKENS
    greedy_parameters = Endpoint.greedy_parameters | {"logprobs": 1}

    def load_tokens(self) -> Tokens:
        try:
            return super().load_tokens()
        except UsageError as error:
            if self.options.tokenizer is None:
                raise UsageError(f"{error} Or use --api chat, which needs none.") from None
            raise

    def prompt(self, context: Context, branch: Branch) -> str | Ids:
        """Text, which every server takes, where it gives our tokens back. Otherwise the token ids themselves."""
        tokens, ids = self.tokens, context.row(branch)[: branch.answer_start]
        text = tokens.text(ids[len(tokens.automatic) :])
        return text if self.encoded(text, add_special_tokens=True) == ids else ids

    def wrap(self, prompt: Any) -> dict[str, Any]:
        return {"prompt": prompt}

    def new_tokens(self, branch: Branch) -> int:
        """A row may fill the model's context, as it may a local model's, and then has no tokens to spare."""
        wanted = super().new_tokens(branch)
        has_no_cap = self.options.max_new_tokens or not self.limit
        return wanted if has_no_cap else min(wanted, (self.limit or 0) - branch.answer_start)

    def on_refused_row(self, refusal: str, context: Context, branch: Branch) -> None:
        """The row may fill the server's context, and then it is asked again without tokens to spare."""
        self.limit = context.row_length
        if still_refused := self._refusal(lambda: self.generate(context, branch)):
            super().on_refused_row(still_refused, context, branch)

    def lacked_room(self, reply: Reply, branch: Branch) -> bool:
        """A continuation seldom ends by itself. Its answer comes first, so it needs no more room than that takes."""
        if not reply.cut_short:
            return False
        if reply.thought or after_thinking(reply.text) != reply.text:
            return True
        if reply.completion_tokens is not None:
            return reply.completion_tokens < len(branch.answer)
        answer = self.tokens.piece_text(branch.answer)
        return answer != reply.text and answer.startswith(reply.text)

    def check_count(self, counted: int, context: Context, branch: Branch) -> None:
        """A model that Ollama has imported may split text otherwise, and Ollama cuts only what fills its context."""
        fits_ollama = _LEAST_SHARE * branch.answer_start <= counted < (self._client.context_size or 0)
        if counted != branch.answer_start and not fits_ollama:
            raise (ContextExceeded if counted < branch.answer_start else Halted)(
                f"the server counted {counted} prompt tokens where we sent {branch.answer_start}, so it "
                "truncates or has another tokenizer. Check --tokenizer, and the server's context size"
            )
