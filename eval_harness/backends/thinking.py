"""Telling a model's answer from the thinking before it."""

import re

# Each kind of thinking, by what opens it and what closes it. A template may have opened it already.
_THINKING = [
    (r"<think(?:ing)?>", r"</think(?:ing)?>"),
    (r"<(?:thought|reasoning|seed:think)>", r"</(?:thought|reasoning|seed:think)>"),
    (r"\[THINK\]", r"\[/THINK\]"),
    (r"<\|channel>thought", r"<channel\|>"),
    (r"<\|channel\|>(?:analysis|commentary)|\Aanalysis(?=[A-Z])", r"<\|channel\|>final<\|message\|>|assistantfinal"),
]


def after_thinking(output: str) -> str | None:
    """Give the text that follows the model's thinking, or None if the thinking has not ended."""
    for opening, closing in _THINKING:
        output = re.split(closing, output)[-1]
        if re.search(opening, output):
            return None
    return output
