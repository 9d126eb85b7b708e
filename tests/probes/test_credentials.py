"""Who is sent which secret, seen by servers on loopback."""

import contextlib
import json
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
from support import serving
from test_endpoint import run, solved

from eval_harness import UsageError

ACCOUNT = {"OPENAI_API_KEY": "sk-of-openai", "OPENAI_ORG_ID": "org-of-openai", "OPENAI_PROJECT_ID": "proj-of-openai"}


@pytest.fixture(autouse=True)
def _account(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    for name, value in (ACCOUNT | {"LAB_KEY": "sk-of-the-lab"}).items():
        monkeypatch.setenv(name, value)


@contextlib.contextmanager
def listening(status=200, redirect=None):
    """Gives its URL, and the value of every header that it gets."""
    seen = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.update(self.headers.values())
            self.send_response(307 if redirect else status)
            self.send_header(*("Location", redirect + self.path) if redirect else ("Content-Type", "application/json"))
            self.end_headers()
            self.wfile.write(json.dumps(solved(request.get("prompt", "no prompt"))[1]).encode())

        def log_message(self, *_):
            pass

    with serving(Handler) as url:
        yield url, seen


def secrets_in(headers):
    return {value for value in headers if "-of-" in value}


def test_another_server_gets_nothing_of_openais():
    with listening() as (url, seen):
        assert not run(url).failed
    assert seen
    assert secrets_in(seen) == set()


def test_it_gets_the_key_that_is_named_and_no_other():
    with listening() as (url, seen):
        run(url, api_key_env="LAB_KEY")
    assert secrets_in(seen) == {"Bearer sk-of-the-lab"}


def test_the_server_in_openais_place_gets_the_account_and_its_neighbour_does_not(monkeypatch):
    with listening() as (url, seen), listening() as (other_port, seen_there):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        run(url)
        run(other_port)
    assert secrets_in(seen) == {"Bearer sk-of-openai", "org-of-openai", "proj-of-openai"}
    assert secrets_in(seen_there) == set()


def test_a_redirect_takes_no_secret_along(monkeypatch):
    with listening() as (elsewhere, seen), listening(redirect=elsewhere) as (url, _):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        assert not run(url).failed
    assert secrets_in(seen) == set()


@pytest.mark.parametrize(
    ("url", "gets_the_key"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://notapi.openai.com/v1", False),
    ],
)
def test_openais_own_host_is_known_by_its_whole_name(url, gets_the_key):
    """The request is only made up, and never sent."""
    from eval_harness.backends.servers.credentials import Credentials

    request = SimpleNamespace(url=url, headers={})
    Credentials(url, None).restrict(request)
    assert secrets_in(request.headers.values()) == ({"Bearer sk-of-openai"} if gets_the_key else set())


def test_a_401_says_how_to_give_a_key():
    with listening(401) as (url, _):
        with pytest.raises(UsageError, match=r"was sent none.*--api-key-env NAME"):
            run(url)
        with pytest.raises(UsageError, match="Set LAB_KEY"):
            run(url, api_key_env="LAB_KEY")
        with pytest.raises(UsageError, match="that variable is not set"):
            run(url, api_key_env="sk-typed-in-its-place")


@pytest.mark.parametrize(
    "form", ["http://:hunter2@{}", "http://ann:hunter2@{}", "http://hunter2@{}", "http://{}?key=hunter2"]
)
def test_a_secret_in_the_address_is_neither_saved_nor_printed(form, tmp_path):
    with listening() as (url, seen), pytest.raises(UsageError, match="no password or query") as refusal:
        run(form.format(url.removeprefix("http://")), tmp_path)
    assert (seen, list(tmp_path.iterdir()), "hunter2" in str(refusal.value)) == (set(), [], False)
