import pytest
from support import LEARNS

from eval_harness import export_dataset


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The rows of the `trained` run's task, with both fillers."""
    overrides = {"sweep.task.filler": ["blank", "noise"], "eval.distances": "0-8"}
    return export_dataset(LEARNS, overrides, out=tmp_path_factory.mktemp("exported") / "data", progress=False)
