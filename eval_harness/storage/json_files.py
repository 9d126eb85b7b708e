"""JSON records with a format version, and the checksums that they keep of other files."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import Damaged, UsageError
from .atomic import write_file

FORMAT_VERSION = 4  # of manifest.json, and of every other JSON record in an output folder
START_AGAIN = "Restore it from a copy, or start again with another --out."
_TEXT_SUFFIXES = (".csv", ".json", ".jsonl", ".yaml", ".html", ".md", ".py")


def write_record(path: Path, record: dict[str, Any], *, with_checksum: bool = False) -> None:
    """`with_checksum` is for a record that no other file has a checksum of."""
    record = {"format_version": FORMAT_VERSION, **record}
    if with_checksum:
        record["sha256"] = checksum_of_record(record)
    write_file(path, json.dumps(record, indent=1) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    damaged = Damaged(path, START_AGAIN)
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format_version"])
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} has format {version}; this release reads up to {FORMAT_VERSION}. Upgrade distgen-hf.")
    if "sha256" in record and record.pop("sha256") != checksum_of_record(record):
        raise damaged
    return record


def checksum_of_record(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()


def checksum(path: Path) -> str:
    """SHA-256. A text file's carriage returns do not count, since git adds them on Windows."""
    digest = hashlib.sha256()
    is_text = path.name.removesuffix(".partial").endswith(_TEXT_SUFFIXES)
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block.replace(b"\r", b"") if is_text else block)
    return digest.hexdigest()


def has_checksum(path: Path, expected: str | None) -> bool:
    return path.is_file() and checksum(path) == expected


def check_file(path: Path, checksums: Mapping[str, str]) -> None:
    """Raise `Damaged` if there is a checksum under its name, and it has another."""
    if path.name in checksums and not has_checksum(path, checksums[path.name]):
        raise Damaged(path)


def checksum_of_place(source: str, subset: str | None) -> str:
    """Stand in for where records lie, since a path may be private."""
    local = Path(source).expanduser()
    return hashlib.sha256(f"{local.resolve() if local.exists() else source}/{subset}".encode()).hexdigest()[:16]


def short_hash(value: Any, length: int = 6) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:length]


def differences(there: Any, here: Any, *, key: str = "", places: tuple[str, str] = ("there", "here")) -> list[str]:
    """Each setting in which a folder's record differs from a command's, in words."""
    if not (isinstance(there, dict) and isinstance(here, dict)):
        return [] if there == here else [f"{key} is {there!r} {places[0]} and {here!r} {places[1]}"]
    found = []
    for name in dict.fromkeys([*there, *here]):
        found += differences(there.get(name), here.get(name), key=f"{key}.{name}".lstrip("."), places=places)
    return found
