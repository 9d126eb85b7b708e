"""Which lines are taken for secrets. Every key here is invented, and is put together so that no scanner reports it."""

import socket

import pytest

from distgen_hf.hub.secrets import secret_lines

RANDOM = "q7Zp2LmX" + "v9RtB4nK" + "c8WdY3hJ" + "f6GsA1uE" + "o5Ti"
SECRETS = [
    ("a.py", 'API_KEY = "sk-live-abcdef"'),
    ("a.py", 'API_KEY: str = "hunter2"'),
    ("a.py", 'connect(password="123456")'),
    ("a.py", 'word = os.environ.get("DB_PASSWORD", "hunter2")'),
    ("a.py", 'url = "postgres://anna:hunter2@db/shop"'),
    ("a.py", 'TOKEN = "9f8a7c6e5d4b3a291807f6e5"'),
    ("a.py", f'client = Client("{RANDOM}")'),
    ("a.py", f'client = Client("{RANDOM[:20]}q7Zp")'),
    ("a.py", f"# Log in with hf_{'aBcDeFgHiJ' * 3}kLmN"),
    ("a.py", f"# Or with sk-ant-api03-{RANDOM}"),
    ("a.py", f"# Or with ghp_{RANDOM}"),
    ("a.py", f"# Or with AKIA{'QWERTYUI' * 2}"),
    ("a.py", "-----BEGIN RSA " + "PRIVATE KEY-----"),
    ("a.js", 'const word = process.env.DB_PASSWORD || "hunter2";'),
    ("a.js", "headers = { Authorization: 'Bearer abc123def456' };"),
    ("a.go", 'login := Login{Password: "hunter2"}'),
    ("a.rs", 'const API_KEY: &str = "hunter2";'),
    ("a.c", '#define DB_PASSWORD "hunter2"'),
    ("a.h", 'char password[] = "hunter2";'),
]
ORDINARY = [
    ("a.py", 'api_key = os.environ["OPENAI_API_KEY"]'),
    ("a.py", 'API_KEY = "<your key>"'),
    ("a.py", 'eos_token = "<|endoftext|>"'),
    ("a.py", 'load("meta-llama/Llama-3.1-8B-Instruct", revision="93efa2f097d58c2a74874c7e644dbc9b0cee75a2")'),
    ("a.py", 'LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"'),
    ("a.py", 'MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"'),
    ("a.py", 'VERSION = "12.4.5.8"'),
    ("a.py", 'password = "hunter2"  # pragma: allowlist secret'),
]


@pytest.mark.parametrize(("name", "line"), SECRETS)
def test_a_secret_is_found_without_the_network(name, line, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a key was to be verified"))
    assert secret_lines(f"first\n\x0c\n{line}\nlast\n", name) == [3]


@pytest.mark.parametrize(("name", "line"), ORDINARY)
def test_ordinary_code_passes(name, line):
    assert secret_lines(line, name) == []


def test_a_value_on_the_next_line_is_found():
    assert secret_lines('PASSWORD = (\n    "hunter2"\n)\n', "a.py") == [2]
