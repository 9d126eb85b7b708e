"""Finding likely secrets in code, before it is sent to a server or published. Nothing here uses the network."""

import functools
import re
from collections.abc import Iterator

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.filters.heuristic import is_templated_secret
from detect_secrets.plugins.base import BasePlugin, RegexBasedDetector
from detect_secrets.plugins.high_entropy_strings import Base64HighEntropyString
from detect_secrets.plugins.keyword import DENYLIST, KeywordDetector

ALLOWED = "pragma: allowlist secret"  # The comment by which detect-secrets lets an author clear a line.

# The detectors are slow, so each sees only the lines that have a sign of what it looks for.
_SECRET_NAME = "|".join(DENYLIST)  # password, secret, api_key and the like
_SIGN_OF_A_NAME = re.compile(_SECRET_NAME)
_SIGN_OF_A_FORMAT = re.compile(r"://.*@|PRIVATE KEY|PuTTY|xox|Bearer |sk-")
_LONG_WORD = re.compile(r"[\w+/=-]{20,}", re.ASCII)
_UNLIKE_A_NAME = re.compile(r"\d|[A-Z]{20}|[a-z]{24}|[a-z][A-Z]{2}|[A-Z][a-z][A-Z]")

_ENTROPY = Base64HighEntropyString()
_LEAST_ENTROPY_OF_ONE_WORD = 4.1  # bits. The library's own 4.5 misses over a third of random keys of 32 characters.
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_LONGEST_MEAN_RUN = 3  # characters

# detect-secrets misses the keys of most LLM services.
_SERVICE_KEY = re.compile(
    r"\b(?:(?:sk-|gsk_|xai-|pplx-|nvapi-|r8_|github_pat_|Bearer )(?=[\w.-]*\d)[\w.-]{12,}"
    r"|hf_[A-Za-z0-9]{30,}|AIza[\w-]{35})"
)

# It also misses a value that follows a type or a line break, or is a default. These are sought in lower case.
_IS_GIVEN = r"""(?:["']?\]?|\[\d*\]|:? [\w&'\[\]| ]{1,30}?) *(?::=|=|:)[\s(]*| +"""
_HAS_DEFAULT = r"""["'], |(?:["']\)?)? (?:or|\|\||\?\?) """
_ANY_VALUE = r"""b?["'`]([^\s"'`]{4,})["'`]"""
_RANDOM_VALUE = r"""b?["'`]((?=[\w-]*\d[a-z]+\d)[\w-]{16,})["'`]"""
_NAMED_VALUES = (
    re.compile(rf"(?:{_SECRET_NAME})(?:{_IS_GIVEN}){_ANY_VALUE}"),
    re.compile(rf"env(?:iron)?\W.{{0,40}}?(?:{_SECRET_NAME})(?:{_HAS_DEFAULT}){_ANY_VALUE}"),
    re.compile(rf"(?:key|token)(?:{_IS_GIVEN}|{_HAS_DEFAULT}){_RANDOM_VALUE}"),
)


def secret_lines(text: str, name: str) -> list[int]:
    """Give the numbers, from 1, of the lines that hold a likely secret. `name` is the name of the text's file."""
    lines, lower = text.split("\n"), text.lower()
    found = {number for number, line in enumerate(lines, 1) if not all(map(_is_placeholder, _detected(line, name)))}
    for match in (match for pattern in _NAMED_VALUES for match in pattern.finditer(lower)):
        if not _is_placeholder(match[1]):
            found.add(lower.count("\n", 0, match.end()) + 1)
    return sorted(number for number in found if ALLOWED not in lines[number - 1])


@functools.cache
def _formats() -> list[BasePlugin]:
    """Give the detectors of known formats of keys. An IP address is no secret, and looks like a version number."""
    kinds = get_mapping_from_secret_type_to_class().values()
    return [kind() for kind in kinds if issubclass(kind, RegexBasedDetector) and kind.__name__ != "IPPublicDetector"]


def _detected(line: str, name: str) -> Iterator[str]:
    """Yield the suspect values in a line. The detectors that could verify a key online are only matched."""
    if _SIGN_OF_A_NAME.search(line.lower()):
        yield from (secret.secret_value or "" for secret in KeywordDetector().analyze_line(name, line))
    if _SIGN_OF_A_FORMAT.search(line) or any(map(_UNLIKE_A_NAME.search, _LONG_WORD.findall(line))):
        yield from _SERVICE_KEY.findall(line)
        for detector in _formats():
            yield from detector.analyze_string(line)
        yield from filter(_looks_random, _ENTROPY.analyze_string(line))


def _looks_random(value: str) -> bool:
    """A model's id has as much entropy as a key. But it has separators, and longer runs of one case or of digits."""
    least_entropy = _LEAST_ENTROPY_OF_ONE_WORD if value.isalnum() else _ENTROPY.entropy_limit
    runs = _RUN.findall(value)
    has_short_runs = sum(map(len, runs)) < _LONGEST_MEAN_RUN * len(runs)
    return has_short_runs and _ENTROPY.calculate_shannon_entropy(value) > least_entropy


def _is_placeholder(value: str) -> bool:
    """Say whether it only stands for a secret, as `<key>`, `${KEY}` and `****` do."""
    return is_templated_secret(value) or not any(map(str.isalnum, value))
