"""The keys of a study's `task` section that name a corpus and its tokenizer, and what they stand for."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distgen_hf.model.options import Component, require

from ...errors import UsageError
from ...pretraining.bpe import SMALLEST_VOCABULARY, train_bpe
from ...pretraining.corpus import Corpus, open_corpus
from ...pretraining.sources import Source
from ...progress import Bars, RelayedBars
from ...runtime.loading import load_tokenizer
from ...text.tokens import core_of
from ..schema import blamed_on

DEFAULT_VOCABULARY, LARGEST_VOCABULARY = 2048, 2**20
_OPENED: dict["CorpusKeys", Corpus] = {}


@dataclass(frozen=True, kw_only=True)
class CorpusKeys(Source):
    # The Hub id or folder of the tokenizer for the corpus. Without one, a BPE is trained on the training documents.
    tokenizer: str | None = None
    # Without task.tokenizer, the size of the BPE that is trained, from 1,024 up. The default is 2,048.
    vocab_size: int | None = None

    @classmethod
    def of(cls, task: Mapping[str, Any]) -> "CorpusKeys":
        """Take them from a section that has been checked."""
        return cls(**{key: task[key] for key in CORPUS_KEYS})

    @classmethod
    def checked(cls, task: Mapping[str, Any]) -> "CorpusKeys":
        """Fill in the defaults. Raises `OptionError` for all that can be known to be wrong without a document."""
        keys: CorpusKeys = _Parser.parse_options({key: value for key, value in task.items() if key in CORPUS_KEYS})
        require(keys.documents is None or keys.documents > 0, "documents", keys.documents, "above 0")
        with blamed_on("corpus"):
            keys.check()
        if keys.tokenizer:
            require(keys.vocab_size is None, "vocab_size", keys.vocab_size, "left out with a tokenizer")
            with blamed_on("tokenizer"):
                keys.named_tokenizer()
            return keys
        size = DEFAULT_VOCABULARY if keys.vocab_size is None else keys.vocab_size
        sizes = f"from {SMALLEST_VOCABULARY:,} to {LARGEST_VOCABULARY:,}"
        require(SMALLEST_VOCABULARY <= size <= LARGEST_VOCABULARY, "vocab_size", size, sizes)
        return dataclasses.replace(keys, vocab_size=size)

    def open(self, bars: Bars) -> Corpus:
        """Look at the corpus's files as they are now, and prepare it if the cache lacks it."""
        source = Source(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Source)})
        _OPENED[self] = open_corpus(source, self.named_tokenizer(), self.vocab_size, bars)
        return _OPENED[self]

    def opened(self) -> Corpus:
        """Give the corpus as this process last opened it, so that a file that changes cannot reach into a run."""
        return _OPENED.get(self) or self.open(RelayedBars())

    def named_tokenizer(self) -> Any:
        if not self.tokenizer:
            return None
        return _load_tokenizer(
            self.tokenizer, tuple(path.stat().st_mtime_ns for path in Path(self.tokenizer).glob("*"))
        )

    def tokenizer_without_corpus(self) -> Any:
        """Give the named one, or a BPE that spells facts as the trained one will, and no other text more briefly."""
        return self.named_tokenizer() or _bpe_without_merges()


class _Parser(Component):
    name, Options = "a corpus", CorpusKeys


CORPUS_KEYS = tuple(field.name for field in dataclasses.fields(CorpusKeys))


@functools.cache
def _bpe_without_merges() -> Any:
    return train_bpe([], SMALLEST_VOCABULARY)


@functools.lru_cache(maxsize=4)
def _load_tokenizer(name: str, stamps: tuple[int, ...]) -> Any:
    """`stamps` are those of a folder's files, so that a change in them is seen."""
    tokenizer = load_tokenizer(name, trust_remote_code=False)
    core_of(tokenizer, name)
    if tokenizer.eos_token_id is None:
        raise UsageError(f"the tokenizer {name} has no end-of-text token to put after each document. Use another.")
    return tokenizer
