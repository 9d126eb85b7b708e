"""What of a results folder may be published. It is built from these lists, so whatever they do not name stays here.

Scores and settings go, with the names that label them. Records, prompts, answers, errors and addresses never do.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..report.page import save_results
from ..results import Results, is_probe
from ..storage.folder import Manifest, OutputFolder
from ..storage.items import ITEMS, read_items, write_items
from ..storage.records import has_checksum
from ..storage.text import read_text
from ..storage.yaml_text import dump_yaml, parse_yaml, plain
from ..study.expand import MAX_STUDY_BYTES
from ..study.folder import with_paths_changed
from ..study.public import without_record_names

_OF_THE_MANIFEST = (
    *("kind", "name", "seconds", "device", "dtype", "versions"),
    *("plugins", "runs", "weights", "history"),  # of a study or a test
    *("band", "rounds", "scoring", "refused_parameters", "unended_answers"),  # of a probe
)
_OF_A_CURVE = (
    *("model", "probe", "context_length", "distances", "examples", "rows", "seed", "prompt", "shots", "filler"),
    *("layout", "anchor", "isolated", "decoys", "look_alikes", "choices", "paired", "exposed", "moves_with_distance"),
    *(
        "data",
        "records",
        "left_out",
        "cut_sentences",
        "rows_version",
        "unknown_tokens",
        "wording_sha256",
        "inputs_sha256",
    ),
    *("window", "weights", "dtype", "attn_implementation", "api", "stand_in", "max_new_tokens"),
)
_OF_AN_ITEM = (
    *("model", "probe", "context_length", "distance", "example", "context_id", "block", "group", "slot"),
    *("control", "status", "exact_match", "logprob", "mistake", "decoy", "decoy_distance"),
    *("sent_tokens", "prompt_tokens", "cached_tokens", "completion_tokens"),
)
_TEXT_COLUMNS = (  # besides which numbers, flags and swept settings go
    *("run", "variant", "task", "encoding", "positions", "band", "tuned_on", "level", "measure", "wording"),
    *("model", "probe", "prompt", "layout", "anchor", "filler", "exposed", "unfinished"),
    *("status", "verdict", "shape", "matters_more"),
)
_NO_REASON = "the reason is not published"


def write_public_copy(results: Results, target: Path) -> Results:
    """A results folder of its own, whose report is drawn from what it holds."""
    source, manifest = results.folder, results.manifest
    assert source
    folder = OutputFolder(target, manifest["kind"])
    folder.begin(_public_manifest(manifest))
    if _is_ours(source, "study.yaml", manifest):
        folder.write("study.yaml", _public_study(source / "study.yaml"))
    for name in (f"plugins/{Path(name).name}" for name in manifest.get("plugins", {})):
        if _is_ours(source, name, manifest):
            folder.write(name, (source / name).read_bytes())
    has_items = is_probe(manifest) and len(results.items) > 0  # reading them checks them
    if has_items:
        items = read_items(source / ITEMS)
        write_items(target / ITEMS, ({key: item.get(key) for key in _OF_AN_ITEM} for item in items))

    errors = results.summary["error"].map(lambda error: _NO_REASON if error else "")
    public = replace(
        results,
        folder=target,
        manifest=folder.manifest,
        results=_public_columns(results.results),
        summary=_public_columns(results.summary).assign(error=errors),
    )
    return save_results(public, folder, [ITEMS] if has_items else [])


def _public_manifest(manifest: Manifest) -> Manifest:
    public = without_record_names(_only(manifest, _OF_THE_MANIFEST))
    if is_probe(manifest):
        public["curves"] = [without_record_names(_only(curve, _OF_A_CURVE)) for curve in manifest["curves"]]
    return public


def _public_columns(table: pd.DataFrame) -> pd.DataFrame:
    def is_public(name: str) -> bool:
        is_text = table[name].map(lambda cell: isinstance(cell, str)).any()
        return not is_text or name in _TEXT_COLUMNS or name == "dataset" or "." in name

    return table[list(filter(is_public, table))]


def _public_study(path: Path) -> str:
    def without_folders(name: str) -> str:
        is_local = os.path.isabs(name) or name.startswith("..") or (path.parent / name).exists()
        return Path(name).name if is_local else name

    document = plain(parse_yaml(read_text(path, max_bytes=MAX_STUDY_BYTES), str(path)), str(path))
    return dump_yaml(without_record_names(with_paths_changed(document, without_folders)))


def _is_ours(folder: Path, name: str, manifest: Manifest) -> bool:
    """An edited file may hold anything. A folder of an early format has no checksums to tell by."""
    expected = manifest.get("checksums", {}).get(name)
    return has_checksum(folder / name, expected) if expected else (folder / name).is_file()


def _only(record: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: record[key] for key in keys if key in record}
