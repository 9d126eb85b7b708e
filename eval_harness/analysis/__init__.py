"""From items to tables, without torch.

`scores` and `summary` also ship inside the `evaluate` module, so they import nothing from this package.
"""

from pathlib import Path

METRIC_SCRIPT = "distance_generalization.py"


def metric_path() -> str:
    """The installed `evaluate` module, as the string that `evaluate.load` takes."""
    return str(Path(__file__).parent / METRIC_SCRIPT)
