"""A server that reads a probe's rows as text, and answers as a given rule says."""

import contextlib
import functools
import re
import threading
import zlib

from language import tokenizer
from support import api

_FACT = re.compile(r"Code (\w+) =([ \w]+)\.")
_LOCK = threading.Lock()


@functools.lru_cache(maxsize=4)
def count(text):
    with _LOCK:
        return len(tokenizer().encode(text, verbose=False))


def luck(prompt):
    """A number from 0 to 1 that only the prompt decides."""
    return zlib.crc32(prompt.encode()) / 2**32


def completion(prompt, chance, counted=None):
    """It is right with the chance that `chance(distance, prompt tokens)` gives."""
    key, text = prompt.split()[-2], " unknown."
    if fact := next((each for each in _FACT.finditer(prompt) if each[1] == key), None):
        distance = count(prompt[fact.end() : prompt.rindex(" Code ")])
        text = f"{fact[2]}." if luck(prompt) < chance(distance, count(prompt)) else text
    return 200, {"choices": [{"text": text}], "usage": {"prompt_tokens": counted or count(prompt)}}


@contextlib.contextmanager
def recalling(chance):
    """Gives the URL, and the list of requests."""
    with api(lambda path, request: completion(request["prompt"], chance)) as served:
        yield served


def tokens_of(requests):
    return sum(count(request["prompt"]) for request in requests)
