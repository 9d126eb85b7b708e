import gc
import os
import re
import shutil
import signal
import sys
from contextlib import nullcontext

import pytest
import torch
from hub_fixture import hub  # noqa: F401
from playwright.sync_api import sync_playwright
from support import LEARNS, figures_as_digests

from eval_harness import run_study
from eval_harness.cli import main
from eval_harness.startup import tune_process

torch.set_num_threads(1)
tune_process()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """`.ci/run` installs all that the tests need but a GPU, so any other skip there would hide a test."""
    report = yield
    if report.skipped and os.environ.get("DISTGEN_SKIP_ONLY_GPU") and "GPU" not in report.longrepr[2]:
        report.outcome, report.longrepr = "failed", f"Only a GPU's tests may be skipped here. {report.longrepr[2]}"
    return report


def pytest_collection_finish():
    """Each model that is unloaded starts a search for garbage, which would walk all that the tests have imported."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    """A fixture that a module's tests share is set up before `_unrendered`. It renders if the module is marked."""
    is_unrendered = fixturedef.scope == "module" and not request.node.get_closest_marker("renders")
    with figures_as_digests() if is_unrendered else nullcontext():
        return (yield)


@pytest.fixture(autouse=True)
def _unrendered(request):
    with nullcontext() if request.node.get_closest_marker("renders") else figures_as_digests():
        yield


@pytest.fixture(scope="session", autouse=True)
def _corpora_in_scratch(tmp_path_factory):
    """Prepared corpora stay out of the user's cache, in this process and in those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", cache := str(tmp_path_factory.mktemp("assets")))
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", cache)
        yield


@pytest.fixture
def distgen(monkeypatch, capsys, tmp_path):
    """The command, run in this process from a scratch folder. Gives its status, and its output and errors unwrapped."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*words, wrapped=False):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["distgen", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = [text if wrapped else re.sub(r"\n {4}(?=\S)", " ", text) for text in capsys.readouterr()]
        return ending.value.code or 0, *printed

    return call


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """One run that has learned its band and fails far outside it. Tests must not change its folder."""
    return run_study(LEARNS, out=tmp_path_factory.mktemp("trained"), progress=False)


@pytest.fixture(scope="session")
def trained_model(trained):
    return trained.folder / "runs" / "rope_seed0" / "model"


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop in this thread, which must end before other tests start theirs."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("This needs Chromium.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
