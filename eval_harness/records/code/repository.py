"""A repository as a user's records."""

from collections import Counter
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...storage.json_files import short_hash
from ..record import Row
from ..sources import Data
from .files import code_files
from .languages import LANGUAGES
from .mining import Miner

MINING_VERSION = 2  # Raise it whenever the same files would give other records, so that no folder mixes the two.
SECRETS_NAMED = 5  # files, in the notice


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
