"""Requests to an OpenAI-compatible server. `openai` is optional and slow to import, so it is imported on use."""

import importlib.util
import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ..errors import UsageError

KEY_VARIABLE = "OPENAI_API_KEY"


class RequestFailed(Exception):
    """The server's words, on one line and without the key. The same request may pass later."""


class Refused(RequestFailed):
    """The server does not take a request of this form."""


class Misconfigured(RequestFailed):
    """No request can pass until the user follows `advice`."""

    def __init__(self, words: str, advice: str) -> None:
        super().__init__(words)
        self.advice = advice


@dataclass(frozen=True)
class Completion:
    text: str
    cut_short: bool  # by the limit on new tokens
    prompt_tokens: int | None  # as the server counted them, if it did


def require_openai() -> None:
    if importlib.util.find_spec("openai") is None:
        raise UsageError("--endpoint needs the openai package. Run: pip install openai")


def public_url(url: str) -> str:
    """The base URL without any credentials. A bare host gets the usual `/v1`."""
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise UsageError("--endpoint must be a URL such as http://localhost:8000/v1.")
    if parts.username or parts.query:
        raise UsageError(
            f"--endpoint must hold no password or query, since it is saved. Put the key in {KEY_VARIABLE}."
        )
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"


class Client:
    def __init__(self, url: str, *, retries: int, timeout: float) -> None:
        import openai

        self._url, self._key = url, os.environ.get(KEY_VARIABLE)
        self._openai = openai.OpenAI(base_url=url, api_key=self._key or "none", max_retries=retries, timeout=timeout)

    def close(self) -> None:
        self._openai.close()

    def complete(self, model: str, **request: Any) -> Completion:
        import openai

        try:
            reply = self._openai.completions.create(model=model, **request)
        except (openai.OpenAIError, ValueError) as error:
            raise self._failure(error, model) from None
        try:
            text, finish_reason = reply.choices[0].text, reply.choices[0].finish_reason
        except (AttributeError, IndexError, TypeError):
            text = None
        if not isinstance(text, str) or getattr(reply, "error", None):
            raise RequestFailed(self._one_line(f"a reply with no completion: {getattr(reply, 'error', reply)}"))
        return Completion(text, finish_reason == "length", getattr(reply.usage, "prompt_tokens", None))

    def _failure(self, error: Exception, model: str) -> RequestFailed:
        import openai

        if isinstance(error, openai.APIStatusError):
            words = self._one_line(f"{error.status_code} {error.body or ''}")
        else:
            words = self._one_line(str(error))
        match error:
            case openai.BadRequestError() | openai.UnprocessableEntityError():
                return Refused(words)
            case openai.AuthenticationError() | openai.PermissionDeniedError():
                problem = f"{self._url} did not accept the key"
                return Misconfigured(words, f"{problem}. Set {KEY_VARIABLE} to one that it does.")
            case openai.NotFoundError():
                problem = f"{self._url}/completions does not serve {model} ({words})"
                return Misconfigured(words, f"{problem}. Check the URL and the model's name.")
            case openai.APIConnectionError():
                hint = "Raise --timeout." if isinstance(error, openai.APITimeoutError) else "Is the server running?"
                return Misconfigured(words, f"no answer from the endpoint {self._url}. {hint}")
        return RequestFailed(words)

    def _one_line(self, message: str) -> str:
        """Some servers echo the key."""
        message = " ".join(message.split())
        return (message.replace(self._key, "[key]") if self._key else message)[:300]
