"""Hooks of MkDocs. The site is docs/, and what its pages link to elsewhere in the repository."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
OUTSIDE = ("CHANGELOG.md", "examples/*.*", "experiments/**/*.md", "experiments/*/*.png")
_CODE = re.compile(r"`[^`\n]+`")
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def place_in_site(path: Path) -> str:
    return path.resolve().relative_to(ROOT).as_posix().removeprefix("docs/")


def on_files(files: Files, config: Any) -> Files:
    for path in (path for pattern in OUTSIDE for path in ROOT.glob(pattern)):
        files.append(File.generated(config, place_in_site(path), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the repository, so that the pages read as plain files too."""
    in_repository, in_site = Path(page.file.abs_src_path).parent, Path(page.file.src_uri).parent
    markdown = _CODE.sub(lambda code: code[0].replace(r"\|", "|"), markdown)  # which only GitHub's tables need escaped
    return _LINK.sub(lambda link: os.path.relpath(place_in_site(in_repository / link[0]), in_site), markdown)
