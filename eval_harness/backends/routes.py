"""Which of its two routes a server is to be probed on."""

import contextlib
from typing import Any

from ..errors import UsageError
from ..runtime.loading import load_tokenizer
from .client import CHAT, COMPLETIONS, Client, Misconfigured, NotServed, Refused, RequestFailed

TRIAL_TEXT, TRIAL_TOKENS = "a b", 16
_MOST_COUNTED = 5  # of TRIAL_TEXT. Ollama counts more, since it wraps a prompt in the chat template


def answering_route(url: str, model: str, options: Any, *, offline: bool) -> str:
    """`completions`, whose rows are the local ones, unless only `chat` answers. Offline, a model without a public
    tokenizer is taken for a hosted one."""
    if offline:
        return "completions" if options.tokenizer is not None or own_tokenizer(model, options) else "chat"
    with contextlib.closing(Client(url, options)) as client:
        try:
            reply = client.post(COMPLETIONS, {"model": model, "prompt": TRIAL_TEXT, "max_tokens": 1})
            if (reply.prompt_tokens or 0) <= _MOST_COUNTED:
                return "completions"
            missing = False
        except (NotServed, Refused) as error:
            missing = isinstance(error, NotServed)
        except Misconfigured as error:
            raise UsageError(error.advice) from None
        except RequestFailed:
            return "completions"  # a busy server; the items will say so
        for limit in ("max_tokens", "max_completion_tokens"):
            try:
                client.post(
                    CHAT, {"model": model, "messages": [{"role": "user", "content": TRIAL_TEXT}], limit: TRIAL_TOKENS}
                )
            except Refused:
                continue
            except RequestFailed as error:
                return "chat" if missing and not isinstance(error, Misconfigured) else "completions"
            return "chat"
    return "chat" if missing else "completions"  # whose first request then gives the server's own words


def own_tokenizer(model: str, options: Any) -> Any:
    """None unless the server's name for the model is a folder or a Hub id too."""
    try:
        return load_tokenizer(model, revision=options.revision, trust_remote_code=options.trust_remote_code)
    except UsageError:
        return None
