"""The folders that hold rows to train on: those of `distgen spread` and `distgen dataset`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ..storage.growing import GrowingManifest
from ..storage.manifests import Manifest
from .kind import ResultFolder, register_folder

EXAMPLES = "train.jsonl"


class SpreadManifest(GrowingManifest):
    reserved = (EXAMPLES,)

    kind: str = "spread"
    tokenizer: str = ""
    settings: dict[str, Any] = {}
    examples: int = 0
    left_out: dict[str, int] = {}  # how many examples were not written, by the reason


@register_folder
@dataclass(frozen=True, repr=False)
class Spread(ResultFolder[SpreadManifest]):
    Manifest = SpreadManifest
    command: str = ""  # that audits the examples

    @classmethod
    def load(cls, folder: Path, manifest: SpreadManifest) -> Self:
        counts = {"are written": manifest.examples} | manifest.left_out
        return cls(folder, manifest, pd.DataFrame(), pd.DataFrame(counts.items(), columns=["examples that", "count"]))

    @property
    def path(self) -> Path:
        assert self.folder
        return self.folder / EXAMPLES

    @property
    def examples(self) -> int:
        return self.meta.examples

    @property
    def left_out(self) -> dict[str, int]:
        return self.meta.left_out


class DatasetManifest(Manifest):
    kind: str = "dataset"
    plans: dict[str, dict[str, Any]] = {}  # of every config
    configs: dict[str, dict[str, Any]] = {}  # those that are written, as distgen.json has them


@register_folder
class Dataset(ResultFolder[DatasetManifest]):
    Manifest = DatasetManifest

    @classmethod
    def load(cls, folder: Path, manifest: DatasetManifest) -> Self:
        rows = [{"config": name, **manifest.configs.get(name, {}).get("rows", {})} for name in manifest.plans]
        return cls(folder, manifest, pd.DataFrame(), pd.DataFrame(rows))
