"""A name as a query's last word and an answer: its first word is given, and the rest must be recalled."""

import re

SHORTEST_ANSWER = 6  # letters and digits. Less is guessed too easily, and occurs all over a repository
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_LAST_NAME = re.compile(r"\w*$")


def split_name(name: str) -> tuple[str, str] | None:
    """Give `get` and `_user_name`, or `get` and `UserName`. A name of one word, or a short one, gives None."""
    if not name.isascii() or not (first := _WORD.search(name)) or name.endswith("__"):
        return None
    given, rest = name[: first.end()], name[first.end() :]
    return (given, rest) if len(folded(rest)) >= SHORTEST_ANSWER else None


def given_part(query: str) -> str:
    found = _LAST_NAME.search(query.rpartition("\n")[2])
    return found[0] if found else ""


def words_of(name: str) -> list[str]:
    return _WORD.findall(name)


def folded(text: str) -> str:
    """Make `user_name`, `UserName` and `USER_NAME` alike, since each gives the others away."""
    return text.replace("_", "").casefold()
