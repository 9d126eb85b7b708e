"""Where a corpus's documents come from: text files, JSONL, a `datasets` folder, a package, or a stream from the Hub."""

import functools
import importlib.util
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from distgen_hf.hub.access import HubError, explaining

from ..errors import UsageError, as_usage_error
from ..records.readers import parsed_lines
from ..records.sources import reading_dataset
from ..records.text import TextFile
from ..storage.text import with_newlines

PACKAGE = "package:"  # before the name of an installed package, and a folder in it
PART_CHARACTERS = 2**14  # of the documents that a text file is cut into
LONGEST_WHOLE_FILE = 2**24  # characters
# By the name of its loader in `datasets`, the ending of each format's files.
_FORMATS = {
    "text": r"\.(txt|md|markdown|rst)(\.gz)?",
    "json": r"\.(jsonl|ndjson)(\.gz)?",
    "parquet": r"\.parquet",
    "arrow": r"\.arrow",
}
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_FORMATS_IN_WORDS = "text (.txt, .md, .rst), JSONL, Parquet or Arrow"


@dataclass(frozen=True, kw_only=True)
class Source:
    # The text that a language model is trained on, as a file or a folder of text, JSONL, Parquet or Arrow. It may
    # also be a dataset's Hub id, which is streamed, or
    # package:NAME/FOLDER for a folder in an installed package.
    corpus: str
    text_column: str = "text"  # In JSONL or a dataset, this column holds each document.
    subset: str | None = None  # The name of the config to read, if the corpus is a dataset that has several.
    split: str | None = None  # The split to read, if the corpus is a dataset. The default is train.
    # The branch, tag or commit to read, if the corpus is a dataset on the Hub. The default is main.
    revision: str | None = None
    # How many of the corpus's documents are read, from its start. The default is all of them.
    documents: int | None = None

    def check(self) -> None:
        """Refuse what can be known to be wrong without reading a document or asking the Hub."""
        path = self._path()
        if path is None and not _may_be_on_the_hub(self.corpus):
            raise UsageError(f"there is no file or folder {self.corpus}. Check its spelling.")
        if path:
            formats = {_format_of(each.name): each.name for each in self._files()}
            if not formats:
                raise UsageError(f"{self.corpus} has no file of {_FORMATS_IN_WORDS}.")
            if len(formats) > 1:
                problem = f"{self.corpus} has files of several formats, such as {' and '.join(formats.values())}"
                raise UsageError(f"{problem}. Keep the corpus in a folder of its own.")
        if path and self.revision:
            raise UsageError(f"{self.corpus} is not on the Hub, so it has no revisions. Remove task.revision.")
        if not self._is_dataset() and (self.subset or self.split):
            raise UsageError(f"{self.corpus} has no splits or subsets. Remove task.split and task.subset.")

    def version(self) -> Any:
        """Give something that changes whenever the documents may have."""
        if self._path() is None:
            return _commit_of(self.corpus, self.revision)
        states = ((str(path), path.stat()) for path in self._files())
        return [(name, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for name, state in states]

    def read(self) -> Iterator[str]:
        """Yield each document that is not blank, without white space at its ends, and with `\\n` for a line's end."""
        texts = (with_newlines(text).strip() for text in self._texts())
        return itertools.islice(filter(None, texts), self.documents)

    def _texts(self) -> Iterator[str]:
        files = self._files()
        if self._is_dataset():
            with as_usage_error(HubError), reading_dataset(self.corpus, "task.subset"):
                for number, row in enumerate(self._dataset()):
                    yield self._text_in(row, f"{self.corpus}, row {number}")
        elif _format_of(files[0].name) == "json":
            for number, row in parsed_lines(TextFile(files[0], self.corpus)):
                yield self._text_in(row, f"{self.corpus}, line {number}")
        else:
            for path in files:
                yield from _documents_in(TextFile(path, str(path)), is_alone=len(files) == 1)

    def _text_in(self, row: Any, place: str) -> str:
        if not isinstance(row, Mapping) or self.text_column not in row:
            columns = ", ".join(row) if isinstance(row, Mapping) else "none"
            raise UsageError(f"{place}: has no column {self.text_column!r}. Choose task.text_column from: {columns}.")
        if not isinstance(text := row[self.text_column] or "", str):
            raise UsageError(f"{place}: the column {self.text_column!r} holds something other than text.")
        return text

    def _dataset(self) -> Any:
        splits, chosen = self._splits(), self.split or "train"
        if chosen not in splits:
            raise UsageError(f"{self.corpus} has no split {chosen!r}. Choose task.split from: {', '.join(splits)}.")
        return splits[chosen]

    def _splits(self) -> Mapping[str, Any]:
        import datasets  # takes a second

        if (path := self._path()) is None:
            return datasets.load_dataset(self.corpus, self.subset, revision=self.version(), streaming=True)
        if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
            saved = datasets.load_from_disk(str(path))
            splits = saved if isinstance(saved, dict) else {"train": saved}
            return {name: rows.to_iterable_dataset() for name, rows in splits.items()}
        files = list(map(str, self._files()))
        if path.is_dir():  # A name such as dev-blog.jsonl would make one split, and hide all the other files.
            builder = datasets.load_dataset_builder(str(path), self.subset)
            in_splits = sum(map(len, builder.config.data_files.values()))
            if in_splits == len(files) or self.subset or len(builder.builder_configs) > 1:
                return builder.as_streaming_dataset()
        return datasets.load_dataset(_format_of(files[0]), data_files=files, streaming=True)

    def _is_dataset(self) -> bool:
        """Whether `datasets` reads it. Text and a single JSONL file are read here, in any usual encoding."""
        if (path := self._path()) is None:
            return True
        return _format_of(self._files()[0].name) not in (("text", "json") if path.is_file() else ("text",))

    def _files(self) -> list[Path]:
        """List those that may hold documents. A folder's hidden files and its own README are not among them."""
        if (root := self._path()) is None:
            return []
        paths = [root] if root.is_file() else sorted(root.rglob("*"), key=lambda path: path.parts)
        shown = (path for path in paths if not any(part[0] == "." for part in path.relative_to(root).parts))
        return [path for path in shown if _format_of(path.name) and path.is_file() and path != root / "README.md"]

    def _path(self) -> Path | None:
        if not self.corpus.startswith(PACKAGE):
            path = Path(self.corpus).expanduser()
            return path.resolve() if self.corpus and path.exists() else None
        name, _, folder = self.corpus.removeprefix(PACKAGE).partition("/")
        found = importlib.util.find_spec(name) if name.isidentifier() else None  # which runs none of its code
        if found is None or not found.submodule_search_locations:
            raise UsageError(f"the Python package {name}, which holds this corpus, is not installed. Install it.")
        if not (path := Path(found.submodule_search_locations[0], folder)).exists():
            raise UsageError(f"the package {name} has no file or folder {folder}.")
        return path


def _format_of(name: str) -> str | None:
    return next((form for form, ending in _FORMATS.items() if re.search(f"{ending}$", name, re.IGNORECASE)), None)


def _may_be_on_the_hub(name: str) -> bool:
    """A mistyped path, such as one in a folder that exists, is never sent there."""
    return bool(_HUB_ID.fullmatch(name)) and not _format_of(name) and not Path(name).parent.exists()


def _documents_in(file: TextFile, *, is_alone: bool) -> Iterator[str]:
    """A file is one document. One that is the whole corpus, or very long, is cut into several at the ends of lines."""
    with file.open() as text:
        if not is_alone and file.characters <= LONGEST_WHOLE_FILE:
            yield text.read()
        while part := text.read(PART_CHARACTERS):
            yield part + text.readline(PART_CHARACTERS)


@functools.cache
def _commit_of(name: str, revision: str | None) -> str | None:
    """A commit needs no request, so a corpus that has been prepared at one can be used offline."""
    if revision and _COMMIT.fullmatch(revision):
        return revision
    with as_usage_error(HubError), explaining(name, "dataset"):
        return huggingface_hub.dataset_info(name, revision=revision).sha
