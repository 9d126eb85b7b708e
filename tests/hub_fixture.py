"""The fixture `hub`."""

import os
import socket
import types

import huggingface_hub
import pytest
import transformers
from loopback_hub import TOKEN, make_hub
from support import python, serving

WITHOUT_US = """
import sys
sys.modules["distgen_hf"] = sys.modules["eval_harness"] = None  # so that importing them fails
import datasets.config
datasets.config.USE_PARQUET_EXPORT = False  # or datasets would ask another host
"""


def loopback_only(host, *rest, resolve=socket.getaddrinfo, **options):
    if host != "127.0.0.1":
        pytest.fail(f"a client tried to leave the stand-in, for {host}")
    return resolve(host, *rest, **options)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A loopback Hub that this process is logged in to. `stranger(code)` runs code in one with an empty cache."""
    handler, repos = make_hub()
    with serving(handler) as url:
        settings = {"HF_ENDPOINT": url, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        constants = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_TOKEN_PATH": str(tmp_path / "no-token"),
            "HF_HUB_DISABLE_XET": True,
        }
        for name, value in constants.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        monkeypatch.setattr(transformers.utils.hub, "_hf_api", None)  # it remembers the endpoint of its first use
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        huggingface_hub.close_session()  # and with it any connection that is still open

        def stranger(code, *, with_package=False):
            env = {name: value for name, value in os.environ.items() if not name.endswith("_CACHE")}
            env["HF_HOME"] = str(tmp_path / "empty-home")
            return python("-c", ("" if with_package else WITHOUT_US) + code, env=env, cwd=tmp_path).stdout

        yield types.SimpleNamespace(url=url, repos=repos, stranger=stranger)
