"""The cap on the prompt tokens that one command may send."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ..errors import Halted

DEFAULT_BUDGET = 20_000_000  # for servers that are not on this machine


class Budget:
    """All of a command's back ends share one. A cap that the user gives holds for each of them, local ones too."""

    def __init__(self, given: int | None = None) -> None:
        self.limit, self._is_given = given or DEFAULT_BUDGET, given is not None
        self._spent, self._lock = 0, threading.Lock()

    def covers(self, *, is_remote: bool) -> bool:
        return self._is_given or is_remote

    def spend(self, tokens: int) -> None:
        """Call this before the tokens are sent."""
        with self._lock:
            if self._spent + tokens > self.limit:
                raise Halted(f"the next request would pass the budget of {self.limit:,} prompt tokens")
            self._spent += tokens

    def correct(self, tokens: int) -> None:
        """Add to what was spent, or take from it, once a server has counted a prompt."""
        with self._lock:
            self._spent += tokens


class Meter:
    """Counts the prompt tokens that one client sends, in every attempt, and takes them from its budget if it has one.

    A server may count a prompt as longer than we do, for its template or its own tokenizer. Each request is therefore
    charged what the server has added to the longest prompt so far, until its own reply has the true count.
    """

    def __init__(self, budget: Budget | None) -> None:
        self.sent = 0
        self._budget, self._lock = budget, threading.Lock()
        self._longest, self._surplus = 0, 0
        self._request = threading.local()  # what the thread is sending

    @contextlib.contextmanager
    def sending(self, tokens: int) -> Iterator[None]:
        self._request.tokens, self._request.charge = tokens, tokens + self._surplus
        try:
            yield
        finally:
            self._request.charge = 0

    def charge(self, request: Any) -> None:
        """A hook of the HTTP client, which so sees the retries that its library makes."""
        tokens = getattr(self._request, "charge", 0)
        if self._budget:
            self._budget.spend(tokens)
        with self._lock:
            self.sent += tokens

    def settle(self, counted: int | None) -> None:
        """A server that counts fewer tokens than were sent may have left out those that it had cached."""
        tokens = self._request.tokens
        correction = max(counted, tokens) - self._request.charge if counted else 0
        if self._budget:
            self._budget.correct(correction)
        with self._lock:
            self.sent += correction
            if counted and tokens >= self._longest:
                self._longest, self._surplus = tokens, max(counted - tokens, self._surplus)
