"""Text in one model's own tokens. Everything here is learned by observing the tokenizer, never from its name."""

import datetime
import functools
import re
from collections import defaultdict
from typing import Any

import jinja2

from ..errors import UsageError

Ids = list[int]
CLOCK = datetime.datetime(2025, 1, 1)  # what a chat template is told the date is
_NOW = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARK = "DISTGENCONTENT"
_ANCHOR = "a"


class Tokens:
    """Encodes the pieces of a row one by one, so that no token can merge across a join."""

    def __init__(self, tokenizer: Any, *, chat: bool, name: str) -> None:
        self.tokenizer, self.chat, self.name = tokenizer, chat, name
        self._anchor = self._encode(_ANCHOR)
        if not self._anchor:
            raise UsageError(f"the tokenizer of {name} gives no tokens. Name one that does with --tokenizer.")
        full = tokenizer.encode(_ANCHOR)
        self.automatic: Ids = full[: full.index(self._anchor[0])]  # what it puts before any text: BOS, or nothing
        self._head, self.turn = self._chat_frame() if chat else ("", "")
        self.piece = functools.cache(self._piece)
        self._answer_text = functools.lru_cache(2**16)(lambda ids: self.piece_text(list(ids)).removeprefix(" "))

    def opening(self, text: str) -> Ids:
        """The start of a row: its special tokens or chat header, then `text`."""
        return self._encode(self._head + text) if self.chat else self.automatic + self._encode(text)

    def _piece(self, text: str) -> Ids:
        """`text` as it is encoded after a word, which avoids the space that some tokenizers put before a start."""
        return self._after_word(text, plain=False)

    def user_text(self, text: str) -> Ids:
        """Like `piece`, but text that spells a special token stays text."""
        return self._after_word(text, plain=True)

    def text(self, ids: Ids) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def piece_text(self, ids: Ids) -> str:
        """The inverse of `piece`: it keeps the space that some tokenizers drop at the start of a text."""
        return self.text(self._anchor + ids).removeprefix(self.text(self._anchor))

    def answer_text(self, ids: Ids) -> str:
        return self._answer_text(tuple(ids))

    def equally_long(self, texts: list[str]) -> list[str]:
        """The largest set of these texts that take equally many tokens."""
        by_length = defaultdict(list)
        for text in texts:
            if (ids := self.piece(text)) and self.tokenizer.unk_token_id not in ids:
                by_length[len(ids)].append(text)
        return max(by_length.values(), key=len, default=[])

    def _after_word(self, text: str, *, plain: bool) -> Ids:
        ids, skip = self._encode(_ANCHOR + text, plain=plain), len(self._anchor)
        return ids[skip:] if ids[:skip] == self._anchor else self._encode(text, plain=plain)

    def _encode(self, text: str, *, plain: bool = False) -> Ids:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=plain, verbose=False)

    def _chat_frame(self) -> tuple[str, str]:
        """What the template puts before and after a user's message, up to where the reply begins."""
        if not self.tokenizer.chat_template:
            raise UsageError(f"--chat: {self.name} has no chat template. Leave the flag out.")
        try:
            rendered = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": _MARK}],
                chat_template=_NOW.sub(lambda now: repr(CLOCK.strftime(now[2])), self.tokenizer.get_chat_template()),
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        except jinja2.TemplateError as error:
            raise UsageError(
                f"--chat: the chat template of {self.name} failed ({error}). Leave the flag out."
            ) from None
        if rendered.count(_MARK) != 1:
            raise UsageError(f"--chat: the chat template of {self.name} does not show a message exactly once.")
        head, _, turn = rendered.partition(_MARK)
        # A template that opens a thinking block would have the answer scored inside it.
        return head, turn + "\n</think>\n\n" if turn.rstrip().endswith("<think>") else turn
