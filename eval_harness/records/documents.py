"""A user's documents: one text file, or a folder of text and Markdown. What git ignores and secrets stay out."""

import functools
import hashlib
import itertools
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from distgen_hf.hub.secrets import ALLOWED, secret_lines

from ..errors import UsageError, at_place
from ..storage.text import read_text
from .code.files import readable_files
from .sentences import whole_sentences

SUFFIXES = (".txt", ".md", ".markdown", ".rst")
MAX_FILES, MAX_FILE_BYTES, MAX_BYTES = 50_000, 16 * 2**20, 100 * 2**20
SECRETS_NAMED = 5
Place = tuple[int, int]  # the number of a document, and of a sentence in it


class Documents:
    """Texts in a fixed order. Each is split into sentences only when it is first needed."""

    def __init__(self, path: Path, texts: list[str], notice: str | None = None) -> None:
        self.path, self.texts, self.notice = path, texts, notice
        self.sha256 = hashlib.sha256(b"".join(hashlib.sha256(text.encode()).digest() for text in texts)).hexdigest()[
            :16
        ]
        self._ends = list(itertools.accumulate(map(len, texts)))
        self._sentences = functools.cache(lambda number: _split(texts[number]))

    def random_place(self, rng: random.Random) -> Place:
        """A longer document is the likelier."""
        (number,) = rng.choices(range(len(self.texts)), cum_weights=self._ends)
        return number, rng.randrange(len(self._sentences(number)))

    def lap(self, start: Place) -> Iterator[str]:
        """Yield every sentence once, from this one on. The first document follows the last."""
        first, place = start
        yield from self._sentences(first)[place:]
        for number in itertools.chain(range(first + 1, len(self.texts)), range(first)):
            yield from self._sentences(number)
        yield from self._sentences(first)[:place]


def read_documents(path: Path) -> Documents:
    """Read a file or a folder. One that has not changed since it was last read is not read again."""
    with at_place(f"--filler {path}"):
        if not path.is_dir():
            return _read_file(path, _stamp(path))
        skipped = Counter[str]()
        stamps = _list_folder(path, skipped)
        return _read_folder(path, tuple(stamps.items()), tuple(skipped.items()))


def _stamp(path: Path) -> tuple[int, ...]:
    """Give its size, and then what else shows that a file has changed."""
    status = path.stat()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _list_folder(root: Path, skipped: Counter[str]) -> dict[Path, tuple[int, ...]]:
    def is_document(path: Path) -> bool:
        if path.suffix.lower() not in SUFFIXES and not path.is_symlink():  # A link is counted as that.
            skipped["neither text nor Markdown"] += 1
        return path.suffix.lower() in SUFFIXES

    stamps, size = {}, 0
    for path in readable_files(root, is_document, MAX_FILE_BYTES, skipped):
        stamps[path] = _stamp(path)
        size += stamps[path][0]
        if len(stamps) > MAX_FILES or size > MAX_BYTES:
            raise UsageError(
                f"is past the limit of {MAX_FILES:,} documents or {MAX_BYTES // 2**20} MiB. Name a folder in it."
            )
    return dict(sorted(stamps.items(), key=lambda item: item[0].parts))


@functools.lru_cache(maxsize=4)
def _read_file(path: Path, stamp: tuple[int, ...]) -> Documents:
    text = read_text(path, max_bytes=MAX_FILE_BYTES)
    if lines := secret_lines(text, path.name):
        raise UsageError(
            f"line {lines[0]} has a likely secret. Remove it, or if it is none, end the line with `{ALLOWED}`."
        )
    return Documents(path, [_plain(text)])


@functools.lru_cache(maxsize=4)
def _read_folder(
    root: Path, stamps: tuple[tuple[Path, tuple[int, ...]], ...], unlisted: tuple[tuple[str, int], ...]
) -> Documents:
    texts, secrets, skipped = [], [], Counter(dict(unlisted))
    for path, _ in stamps:
        try:
            text = read_text(path, max_bytes=MAX_FILE_BYTES)
        except UsageError:
            skipped["binary, or in an unknown encoding"] += 1
            continue
        if lines := secret_lines(text, path.name):
            skipped["files with a likely secret"] += 1
            secrets.append(f"{path.relative_to(root).as_posix()}:{lines[0]}")
        elif plain := _plain(text):
            texts.append(plain)
        else:
            skipped["empty"] += 1
    left_out = _describe_left_out(skipped, secrets)
    if not texts:
        problem = f"has no document to read, which is a file that ends in one of {', '.join(SUFFIXES)}"
        raise UsageError(f"{problem}.{left_out} To read a folder that git ignores, copy it out of the repository.")
    return Documents(root, texts, f"The filler is made of {len(texts):,} of the files in {root}.{left_out}")


def _describe_left_out(skipped: Counter[str], secrets: list[str]) -> str:
    counts = ", ".join(f"{why}: {count:,}" for why, count in skipped.items())
    places = ", ".join(secrets[:SECRETS_NAMED]) + (" and more" if len(secrets) > SECRETS_NAMED else "")
    return (f" Left out as {counts}." if counts else "") + (f" The likely secrets are at {places}." if places else "")


def _plain(text: str) -> str:
    """Drop blank lines and the white space at the end of each line, since saving a file may change those."""
    return "".join(f"{line}\n" for line in map(str.rstrip, text.split("\n")) if line)


def _split(text: str) -> list[str]:
    """Each sentence starts with one space and keeps the line break after it, so every line is indented by a space.

    Tokenizers merge a line break with the stop before it, but nothing across the space before a word. So sentences
    have the same tokens in any order, and a server that is sent their text counts the same distances.
    """
    starts = sorted({_next_word(text, start) for start, _ in whole_sentences(text)})
    parts = (text[start:end] for start, end in itertools.pairwise([*starts, len(text)]))
    return [" " + part.replace("\n", "\n ").removesuffix(" ") for part in parts if part]


def _next_word(text: str, place: int) -> int:
    while place < len(text) and text[place].isspace():
        place += 1
    return place
