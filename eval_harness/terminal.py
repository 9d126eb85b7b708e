"""Text on its way to a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    """With control characters spelt out, so that nobody's text can steer the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
