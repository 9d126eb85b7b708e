"""A repository as a user's records."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ...errors import UsageError
from ..record import Row
from ..sources import Data
from .files import code_files
from .languages import LANGUAGES
from .mining import Miner


class Repository(Data):
    def _find_files(self, local: Path) -> list[tuple[str, Path]]:
        self._root, self._skipped = local, Counter[str]()
        if not (files := code_files(local, self._skipped)):
            languages = ", ".join(dict.fromkeys(language.name for language in LANGUAGES))
            raise UsageError(f"--repo {self.source}: has no code that git would track, in any of {languages}.")
        return [(path.name, path) for path in files]

    def _rows(self) -> Iterator[tuple[str, Row]]:
        skipped, count = self._skipped.copy(), 0
        miner = Miner(self._root, [path for _, path in self._files], skipped)
        for number in range(len(self._files)):
            miner.index(number)
        reasons = ", ".join(f"{why}: {count:,}" for why, count in skipped.items())
        self.notice = f"{miner.parsed:,} files of {self.name} were parsed" + (
            f"; skipped as {reasons}" if reasons else ""
        )
        for place, share, cells in miner.records():
            count += 1
            yield self.source, Row(place, share, cells)
        if not count:
            wanted = "a name of several words that has one short definition, and is used elsewhere"
            raise UsageError(f"--repo {self.source}: has no record, which takes {wanted}. {self.notice}.")
