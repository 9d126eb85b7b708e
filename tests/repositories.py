"""Repositories that tests write, and the records that are mined from them."""

import subprocess

from eval_harness.records.code.repository import Repository


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *words):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", "-C", folder, *settings, *words], check=True, capture_output=True)


def module(name, more=""):
    """A file that gives one record, whose name is `name`."""
    return f"def {name}(x):\n    return x\n\n\n{more}\ntotal = {name}(1)\n"


def mine(folder):
    data = Repository(str(folder))
    return list(data.records()), data.notice
