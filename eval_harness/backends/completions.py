"""Scoring through a server's `/completions`, on the very rows that a local model gets."""

from typing import Any

from ..errors import UsageError
from ..text.rows import Branch, Context
from ..text.tokens import Ids, Tokens
from .backend import Halted, register_backend
from .client import COMPLETIONS
from .endpoint import Endpoint
from .grading import SPARE_TOKENS


@register_backend("completions")
class Completions(Endpoint):
    """A server that continues a prompt."""

    route = COMPLETIONS
    spare_tokens = SPARE_TOKENS
    wishes = Endpoint.wishes | {"logprobs": 1}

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
        return text if tokens.tokenizer.encode(text, verbose=False) == ids else ids

    def wrap(self, prompt: Any) -> dict[str, Any]:
        return {"prompt": prompt}

    def check_count(self, counted: int, context: Context, branch: Branch) -> None:
        if counted != branch.answer_start:
            raise Halted(
                f"the server counted {counted} prompt tokens where we sent {branch.answer_start}, so it "
                "truncates or has another tokenizer. Check --tokenizer, and the server's context size"
            )
