"""Manifests that earlier releases stored, as today's code reads them. No other code needs to know of them."""

from typing import Any

Record = dict[str, Any]


def migrate(manifest: Record) -> Record:
    """In place. Until format 3, rows had one layout, and a packed test row as many sources as fit.

    A local model's answer was also right without ending there. `unended_answers` lists the models that were so scored.
    """
    if manifest["format_version"] >= 3:
        return manifest
    for curve in manifest.get("curves", []):
        curve["layout"] = "scattered"
        curve["moves_with_distance"] = _moved_in_scattered_rows(curve)
    if local := [curve["model"] for curve in manifest.get("curves", []) if "weights" in curve]:
        manifest["unended_answers"] = list(dict.fromkeys(local))
    for settings in run_settings(manifest):
        if "rows" in settings["train"]:  # of text
            settings["task"]["layout"] = "scattered"
        elif settings["task"].get("layout") == "packed":
            settings["eval"]["sources"] = "fill"
    for config in (*manifest.get("plans", {}).values(), *manifest.get("configs", {}).values()):  # of a dataset
        if config["task"].get("layout") == "packed":
            config["sources"] = "fill"
    return manifest | {"format_version": 3}


def run_settings(manifest: Record) -> list[Record]:
    """Of each run. A tuning lists them, and other folders keep them under the runs' names."""
    runs = manifest.get("runs", {})
    return runs if isinstance(runs, list) else [run["settings"] for run in runs.values()]


def _moved_in_scattered_rows(curve: Record) -> list[str]:
    has_decoys = curve["decoys"] or curve.get("look_alikes")
    if curve["anchor"] == "source":
        return ["decoys_between", "query_position"] if curve.get("look_alikes") else ["query_position"]
    return ["slot", "decoys_between"] if has_decoys else []
