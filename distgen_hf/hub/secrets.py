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

# Most lines have none of these signs, and are spared the detectors, which are slow.
_SIGN = re.compile(r"key|pass|pwd|secret|://|xox|[\w+/=-]{20}")

# detect-secrets misses the keys of most LLM services, and values that follow a type, a macro or a line break.
_SERVICE_KEY = re.compile(
    r"\b((?:sk-|gsk_|xai-|pplx-|nvapi-|r8_|github_pat_|Bearer )(?=[\w.-]*\d)[\w.-]{12,}"
    r"|hf_[A-Za-z0-9]{30,}|AIza[\w-]{35})"
)
_GIVEN = r"""(?:["']?\]?|\[\d*\]|:? [\w&'\[\]| ]{1,30}?) *(?::=|=|:)[\s(]*| +"""
_DEFAULT = r"""["'](?:, |\)? (?:or|\|\||\?\?) )"""
_SECRET_NAME = "|".join(DENYLIST)
_NAMED_VALUE = re.compile(
    rf"""(?:{_SECRET_NAME})(?:{_GIVEN})b?["'`]([^\s"'`]{{4,}})["'`]"""
    rf"""|(?:{_SECRET_NAME}|key|token)(?:{_GIVEN}|{_DEFAULT})b?["'`]((?=[\w-]*\d[a-z]+\d)[\w-]{{16,}})["'`]"""
    rf"""|env(?:iron)?\W[^\n]{{0,40}}?(?:{_SECRET_NAME})(?:{_DEFAULT}| \|\| )["'`]([^\s"'`]{{4,}})["'`]""",
    re.IGNORECASE,
)


def secret_lines(text: str, name: str) -> list[int]:
    """Give the numbers, from 1, of the lines that hold a likely secret. `name` is the name of the text's file."""
    lines = text.split("\n")
    found = {
        number
        for number, line in enumerate(lines, 1)
        if _SIGN.search(line.lower()) and not all(map(_is_placeholder, _detected(line, name)))
    }
    for match in (*_SERVICE_KEY.finditer(text), *_NAMED_VALUE.finditer(text)):
        if not _is_placeholder(match[match.lastindex or 0]):
            found.add(text.count("\n", 0, match.end()) + 1)
    return sorted(number for number in found if ALLOWED not in lines[number - 1])


@functools.cache
def _formats() -> list[BasePlugin]:
    """Give the detectors of known formats of keys. An IP address is no secret, and looks like a version number."""
    kinds = get_mapping_from_secret_type_to_class().values()
    return [kind() for kind in kinds if issubclass(kind, RegexBasedDetector) and kind.__name__ != "IPPublicDetector"]


def _detected(line: str, name: str) -> Iterator[str]:
    """Yield the values that detect-secrets finds. The detectors that could verify a key online are only matched."""
    for detector in _formats():
        yield from detector.analyze_string(line)
    yield from (secret.secret_value or "" for secret in KeywordDetector().analyze_line(name, line))
    random_strings = (secret.secret_value or "" for secret in Base64HighEntropyString().analyze_line(name, line))
    yield from (value for value in random_strings if "abcdefgh" not in value.lower())  # An alphabet looks random.


def _is_placeholder(value: str) -> bool:
    """Say whether it only stands for a secret, as `<key>`, `${KEY}` and `****` do."""
    return is_templated_secret(value) or not any(map(str.isalnum, value))
