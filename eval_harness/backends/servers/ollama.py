"""Ollama is asked on its own routes, since those that imitate OpenAI's would measure something else.

There it ignores a request to switch its repeat penalty off, cuts a long prompt without a word, and wraps a prompt that
is to be continued in the chat template.
"""

from dataclasses import replace
from typing import Any

from ...text.messages import with_parsed_arguments
from ..budget import Budget
from .client import CHAT, TINY_PROMPT, Client, Reply, RequestFailed, describe_calls, new_tokens_of, read_logprobs

DEFAULT_CONTEXT = 4096  # tokens, where Ollama does not say
_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "repeat_penalty")


class OllamaAwareClient(Client):
    """Changes to Ollama's own routes once a reply shows that the server is Ollama."""

    def __init__(self, url: str, options: Any, budget: Budget) -> None:
        super().__init__(url, options, budget)
        self._root = url.rstrip("/").removesuffix("/v1")
        self.uses_own_routes = False
        self.lacks_own_routes = False  # as behind a proxy that passes on only /v1
        self.context_size: int | None = None  # of the loaded model, if Ollama tells it

    def post(self, route: str, request: dict[str, Any], prompt_tokens: int = TINY_PROMPT) -> Reply:
        if self.uses_own_routes:
            return self._marked(self._post_own(route, request, prompt_tokens))
        reply = super().post(route, request, prompt_tokens)
        if not reply.from_ollama:
            return reply
        if not self.lacks_own_routes:
            self._look_for_own_routes(request["model"])
        return self._marked(self._post_own(route, request, prompt_tokens) if self.uses_own_routes else reply)

    def _look_for_own_routes(self, model: str) -> None:
        trial = {"model": model, "messages": [{"role": "user", "content": "a"}], "max_tokens": 1}
        try:
            self._post_own(CHAT, trial, TINY_PROMPT)
        except RequestFailed:
            self.lacks_own_routes = True
            return
        self.context_size = self._ask_context_size(model)
        self.uses_own_routes = True

    def _ask_context_size(self, model: str) -> int | None:
        def read(body: Any) -> int | None:
            names = (model.lower(), f"{model.lower()}:latest")
            return next((each.get("context_length") for each in body["models"] if each["name"].lower() in names), None)

        try:
            return self.request(f"{self._root}/api/ps", model, None, read)
        except RequestFailed:
            return None

    def _post_own(self, route: str, request: dict[str, Any], prompt_tokens: int) -> Reply:
        sampling = {name: request[name] for name in _SAMPLING if name in request}
        body = {
            "model": request["model"],
            "options": sampling | {"num_predict": new_tokens_of(request)},
            "logprobs": bool(request.get("logprobs")),
            "stream": False,
            "think": False,
            "truncate": False,  # refuse a prompt that is too long
            "shift": False,  # and stop a reply at the context's end, where the earliest tokens would be dropped
        }
        if route == CHAT:
            path, body["messages"] = "chat", with_parsed_arguments(request["messages"])
            body |= {"tools": request["tools"]} if "tools" in request else {}
        else:
            path, body["prompt"], body["raw"] = "generate", request["prompt"], True
        return self.ask(f"{self._root}/api/{path}", body, _read, prompt_tokens, new_tokens_of(request))

    def _marked(self, reply: Reply) -> Reply:
        """Older versions know no `shift`, and drop the earliest tokens to go on."""
        size, prompt = self.context_size or DEFAULT_CONTEXT, reply.prompt_tokens or 0
        return replace(reply, outgrew_context=prompt <= size < prompt + (reply.completion_tokens or 0) - 1)


def _read(body: Any) -> Reply:
    message = body.get("message") or {}
    if body["done_reason"] not in ("stop", "length"):
        raise ValueError("no answer")
    return Reply(
        text=message["content"] + describe_calls(message) if message else body["response"],
        cut_short=body["done_reason"] == "length",
        thought=bool(message.get("thinking") or body.get("thinking")),
        logprobs=read_logprobs({"content": body.get("logprobs")}),
        prompt_tokens=body.get("prompt_eval_count"),
        cached_tokens=None,
        completion_tokens=body.get("eval_count"),
        from_ollama=True,
    )
