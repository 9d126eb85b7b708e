import signal
import sys

import pytest
import torch
from hub_fixture import hub  # noqa: F401
from matplotlib.figure import Figure
from PIL import Image
from support import LEARNS

from eval_harness import run_study
from eval_harness.cli import main
from eval_harness.startup import tune_process

torch.set_num_threads(1)
tune_process()


@pytest.fixture(autouse=True)
def _blank_figures(request, monkeypatch):
    """Rendering is most of a tiny command's time. Figures are still built, and tests marked `renders` do render."""
    render = Figure.savefig

    def save(figure, file, *, format, **options):
        if format == "png":
            return Image.new("RGB", (8, 8), "white").save(file, "png")
        return render(figure, file, format=format, **options)

    if not request.node.get_closest_marker("renders"):
        monkeypatch.setattr(Figure, "savefig", save)


@pytest.fixture
def distgen(monkeypatch, capsys, tmp_path):
    """The command, run in this process from a scratch folder. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["distgen", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """One run that has learned its band and fails far outside it. Tests must not change its folder."""
    return run_study(LEARNS, out=tmp_path_factory.mktemp("trained"), progress=False)


@pytest.fixture(scope="session")
def trained_model(trained):
    return trained.folder / "runs" / "rope_seed0" / "model"
