"""A repository as a user's records: the names that it defines once, in a short definition, and uses somewhere else."""

import bisect
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from tree_sitter import Node

from distgen_hf.hub.secrets import secret_lines

from ...errors import UsageError
from ...storage.json_files import short_hash
from ..record import Row
from ..sources import Data
from . import languages
from .cells import code_cells
from .files import Skipped, code_files, read_code
from .languages import BY_SUFFIX, LANGUAGES
from .names import folded, split_name

LONGEST_DEFINITION, LONGEST_QUERY = 500, 300  # bytes
USES_KEPT = 4  # of each name, from which one is chosen
MINING_VERSION = 2  # Raise it whenever the same files would give other records, so that no folder mixes the two.
SECRETS_NAMED = 5  # files, in the notice


class Place(NamedTuple):
    """A definition, or the lines up to a use, in bytes."""

    file: int
    start: int  # of a line
    end: int


class Miner:
    """Only places are held in memory. The files that give a record are read a second time."""

    def __init__(self, root: Path, files: Sequence[Path], skipped: Counter[str]) -> None:
        self._root, self._files, self._skipped = root, files, skipped
        self._definitions: dict[bytes, list[Place]] = defaultdict(list)
        self._uses: dict[bytes, list[Place]] = defaultdict(list)
        self._unasked: set[bytes] = set()  # names that are defined, but by nothing that may be a source
        self.parsed = 0  # files
        self.secrets: list[str] = []  # the first place of a likely secret, in each file that has one

    def index(self, number: int) -> None:
        """A file with a likely secret gives no source and no query, but the names in it still count as defined."""
        path = self._files[number]
        try:
            code = read_code(path)
        except Skipped as why:
            self._skipped[str(why)] += 1
            return
        language = BY_SUFFIX[path.suffix]
        tree = language.parse(code)
        matches = language.matches(tree)
        defined = languages.definitions(matches)
        for name, whole, can_be_source in defined:
            text = code[name.start_byte : name.end_byte]
            self._definitions[text].append(Place(number, _line_start(code, whole.start_byte), whole.end_byte))
            if whole.has_error or not can_be_source:
                self._unasked.add(text)
        if lines := secret_lines(code.decode(), path.name):
            self._unasked.update(code[each.name.start_byte : each.name.end_byte] for each in defined)
            self.secrets.append(f"{path.relative_to(self._root).as_posix()}:{lines[0]}")
            self._skipped["files with a likely secret"] += 1
        # Macros leave a few errors in most C, so a file counts as long as any of its definitions is sound.
        elif tree.root_node.has_error and all(each.whole.has_error for each in defined):
            self._skipped["unparsable"] += 1
        else:
            self.parsed += 1
            self._skipped.update("definitions that do not parse" for each in defined if each.whole.has_error)
            self._add_uses(number, code, languages.uses(matches), defined)

    def _add_uses(self, file: int, code: bytes, uses: list[Node], defined: list[languages.Definition]) -> None:
        sources = (each.whole for each in defined if each.can_be_source)
        spans = sorted((_line_start(code, whole.start_byte), whole.end_byte) for whole in sources)
        own_names = {each.name.start_byte for each in defined}
        for use in uses:
            name = code[use.start_byte : use.end_byte]
            kept = self._uses[name]
            is_wanted = len(kept) < USES_KEPT or self._is_defined_in(name, file, kept)
            if is_wanted and use.start_byte not in own_names:
                kept.append(Place(file, _query_start(code, use.start_byte, spans), use.start_byte))

    def _is_defined_in(self, name: bytes, file: int, kept: list[Place]) -> bool:
        """A use in the definition's own file is always kept, since only it has a distance in the repository."""
        return name in self._definitions and self._definitions[name][0].file == file and len(kept) < 2 * USES_KEPT

    def records(self) -> Iterator[tuple[str, float, dict[str, Any]]]:
        """Yield each record's place, how far the mining has come, and its cells."""
        found = [(name, places[0]) for name, places in self._definitions.items() if len(places) == 1]
        code, file = b"", -1
        for done, (name, place) in enumerate(found):
            parts = split_name(name.decode())
            is_fit = parts and place.end - place.start <= LONGEST_DEFINITION and name not in self._unasked
            if not (parts and is_fit and name in self._uses):
                continue
            if place.file != file:
                code, file = read_code(self._files[place.file]), place.file
            if cells := self._record(code, place, self._uses[name], *parts):
                line = code.count(b"\n", 0, place.start) + 1
                yield f"{cells['file']}, line {line}", done / len(found), cells

    def _record(self, code: bytes, place: Place, uses: list[Place], given: str, answer: str) -> dict[str, Any] | None:
        def follows(use: Place) -> bool:
            return use.file == place.file and use.start >= place.end

        path = self._files[place.file]
        for use in sorted(uses, key=lambda use: not follows(use)):
            overlaps = use.file == place.file and use.start < place.end and place.start <= use.end
            if overlaps or use.end - use.start > LONGEST_QUERY:
                continue
            lines = (code if use.file == place.file else read_code(self._files[use.file]))[use.start : use.end]
            query = textwrap.dedent(lines.decode() + given).lstrip("\n")
            if folded(answer) not in folded(query) and len(query.strip()) > len(given):
                definition = textwrap.dedent(code[place.start : place.end].decode()).strip()
                between = code[place.end : use.start].decode().rstrip() if follows(use) else None
                cells = code_cells(BY_SUFFIX[path.suffix].name, "", definition, between, query, answer)
                return cells | {"file": path.relative_to(self._root).as_posix()}
        return None


def _line_start(code: bytes, place: int) -> int:
    return code.rfind(b"\n", 0, place) + 1


def _query_start(code: bytes, use: int, spans: list[tuple[int, int]]) -> int:
    """Start with the definition that holds the use if that is near, or else with a line after the latest one."""
    earliest = max(use - LONGEST_QUERY, 0)
    if latest := bisect.bisect_right(spans, (use, len(code))):
        start, end = spans[latest - 1]
        if earliest <= start and use < end:
            return start
        earliest = max(earliest, end) if end <= use else earliest
    return earliest and (code.find(b"\n", earliest, use) + 1 or _line_start(code, use))


class Repository(Data):
    def rules(self) -> dict[str, Any]:
        """The files' names count, since they decide what is held out, and so do the libraries that mine them."""
        libraries = sorted({"detect-secrets", *(language.grammar.partition(".")[0] for language in LANGUAGES)})
        return {
            "mining_version": MINING_VERSION,
            "mining_libraries": short_hash([metadata.version(library) for library in libraries]),
            "file_names": short_hash([name for name, _ in self._files]),
        }

    def _find_files(self, local: Path) -> list[tuple[str, Path]]:
        self._root, self._skipped = local, Counter[str]()
        if not (files := code_files(local, self._skipped)):
            languages = ", ".join(dict.fromkeys(language.name for language in LANGUAGES))
            raise UsageError(
                f"--repo {self.source}: has no code in any of {languages}{_reasons(self._skipped)}. "
                "Whatever git ignores is left out. To read a folder that it ignores, copy that out of the repository."
            )
        return [(path.relative_to(local).as_posix(), path) for path in files]

    def _rows(self) -> Iterator[tuple[str, Row]]:
        skipped, count = self._skipped.copy(), 0
        miner = Miner(self._root, [path for _, path in self._files], skipped)
        for number in range(len(self._files)):
            miner.index(number)
        self.notice = f"{miner.parsed:,} files of {self.name} were parsed{_reasons(skipped)}"
        if miner.secrets:
            more = " and more" if len(miner.secrets) > SECRETS_NAMED else ""
            self.notice += f". The likely secrets are at {', '.join(miner.secrets[:SECRETS_NAMED])}{more}"
        for place, share, cells in miner.records():
            count += 1
            yield self.source, Row(place, share, cells)
        if not count:
            wanted = "a name of several words that has one short definition, and is used elsewhere"
            raise UsageError(f"--repo {self.source}: has no record, which takes {wanted}. {self.notice}.")


def _reasons(skipped: Counter[str]) -> str:
    counts = ", ".join(f"{why}: {count:,}" for why, count in skipped.items())
    return f"; skipped as {counts}" if counts else ""
