"""Text files as people save them."""

import math
from pathlib import Path

import charset_normalizer

from ..errors import UsageError

# Left to choose among all code pages, the detector takes most short Windows-1252 files for another.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_PREFERENCE = {"utf_8": 0, "cp1252": 1}
_MAX_CHAOS = 0.2  # the detector's own limit. It must not apply to UTF-8, which it would turn down for an odd name


def encoding_of(data: bytes, name: str) -> str:
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    texts = [
        each for each in matches if "\0" not in str(each) and (each.encoding == "utf_8" or each.chaos < _MAX_CHAOS)
    ]
    if not texts:
        raise UsageError(f"{name} is not a text file in a known encoding. Save it as UTF-8.")
    encoding = min(texts, key=lambda each: (_PREFERENCE.get(each.encoding, 2), each.chaos)).encoding
    return "utf_8_sig" if encoding == "utf_8" else encoding


def read_text(path: Path, *, max_bytes: int) -> str:
    """The text without its byte-order mark, and with `\\n` for every line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise UsageError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB.")
    return with_newlines(data.decode(encoding_of(data, str(path))))


def with_newlines(text: str) -> str:
    """`\\n` for every line ending, since saving a file may change them."""
    return text.replace("\r\n", "\n").replace("\r", "\n")
