"""Telling a model's answer from the thinking before it."""

import re

_NAME = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
# What opens each kind of thinking, and what closes it. A chat template may have opened it already.
_THINKING = [
    # Tags in angle, square or triangular brackets, such as <think>, [THINK] and <|START_THINKING|>.
    (
        rf"(?i)[<\[\u25c1]\|?(?:start_|begin_of_)?{_NAME}\|?[>\]\u25b7]",
        rf"(?i)[<\[\u25c1]\|?(?:/|end_|end_of_){_NAME}\|?[>\]\u25b7]",
    ),
    # Gemma's channel.
    (r"<\|channel>thought", r"<channel\|>"),
    # The channels of gpt-oss, with their special tokens and without them.
    (r"<\|channel\|>(?:analysis|commentary)|\Aanalysis(?=[A-Z])", r"<\|channel\|>final<\|message\|>|assistantfinal"),
]


def after_thinking(output: str) -> str | None:
    """Give the text that follows the model's thinking, or None if the thinking has not ended."""
    for opening, closing in _THINKING:
        output = re.split(closing, output)[-1]
        if re.search(opening, output):
            return None
    return output
