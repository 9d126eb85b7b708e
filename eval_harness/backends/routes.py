"""Which of its two routes a server is to be probed on."""

import contextlib
from typing import Any

from ..errors import UsageError
from ..runtime.loading import load_tokenizer
from .client import CHAT, COMPLETIONS, Client, Misconfigured, NotServed, Refused, RequestFailed

TRIAL_TEXT, TRIAL_TOKENS = "a b", 16
_MOST_COUNTED = 5  # of TRIAL_TEXT. Ollama counts more, since it wraps a prompt in the chat template


def answering_route(url: str, model: str, options: Any, *, offline: bool) -> str:
    """Choose `completions`, whose rows are the local ones, unless only `chat` answers."""
    if offline:
        return _likely_route(model, options)
    with contextlib.closing(Client(url, options)) as client:
        try:
            reply = client.post(COMPLETIONS, {"model": model, "prompt": TRIAL_TEXT, "max_tokens": 1})
            if (reply.prompt_tokens or 0) <= _MOST_COUNTED:
                return "completions"
            is_missing = False
        except (NotServed, Refused) as error:
            is_missing = isinstance(error, NotServed)
        except Misconfigured as error:
            raise UsageError(error.advice) from None
        except RequestFailed:
            return _likely_route(model, options)  # a busy server; the items will say so

        request = {"model": model, "messages": [{"role": "user", "content": TRIAL_TEXT}]}
        for limit in ("max_tokens", "max_completion_tokens"):
            try:
                client.post(CHAT, request | {limit: TRIAL_TOKENS})
            except NotServed:
                return "completions"  # whose first request then gives the server's own words
            except Misconfigured as error:
                raise UsageError(error.advice) from None
            except RequestFailed:
                continue
            return "chat"
    return "chat" if is_missing else _likely_route(model, options)


def _likely_route(model: str, options: Any) -> str:
    """A model without a public tokenizer is taken for a hosted one."""
    return "completions" if options.tokenizer is not None or own_tokenizer(model, options) else "chat"


def own_tokenizer(model: str, options: Any) -> Any:
    """None unless the server's name for the model is a folder or a Hub id too."""
    try:
        return load_tokenizer(model, revision=options.revision, trust_remote_code=options.trust_remote_code)
    except UsageError:
        return None
