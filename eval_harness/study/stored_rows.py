"""A folder continues on the kind of test rows that it has, whatever the default is."""

from pathlib import Path
from typing import Any

from distgen_hf.tasks.delay import FILL

from ..storage.atomic import StrPath
from ..storage.folder import MANIFEST, load_manifest
from ..storage.migrate import run_settings


def stored_row_settings(out: StrPath | None) -> dict[str, Any]:
    """The settings that hold there, unless the command has its own."""
    if out is None or not (Path(out).expanduser() / MANIFEST).is_file():
        return {}
    manifest = load_manifest(Path(out).expanduser())
    runs = run_settings(manifest)
    layouts = {run["task"]["layout"] for run in runs if "rows" in run["train"]}  # of runs on text
    if len(layouts) == 1:
        return {"task.layout": layouts.pop()}
    tests = [*(run["eval"] for run in runs), *manifest.get("plans", {}).values()]
    return {"eval.sources": FILL} if {test["sources"] for test in tests if "sources" in test} == {FILL} else {}
