"""What must hold before a plug-in's code is published: it has no secret, and it is the model that was trained."""

import ast
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from transformers.utils import logging

from ..model.shipping import NotPortable, plugged_in
from . import stranger
from .plugin_files import Files, as_imported, files_as_run, files_on_disk, imported_modules, plugins_of
from .remote_code import remote_code

Logits = list[list[float]]
TOLERANCE = 1e-4  # The share of the largest logit by which two processors may differ.
# A stranger has no other variable of this environment, and the code has no business with its keys.
_SYSTEM_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "HOME", "USERPROFILE", "SYSTEMROOT")
_READS_OUTSIDE = re.compile(r"__file__|open|environ|getenv|load(txt|_file)?|read_\w+|fromfile")
_DRAWS_AT_RANDOM = re.compile(r"rand(n|int|perm|om)?(_like)?|(normal|uniform)_?")
_ONLY_HELPERS = "Only the plug-in and the .py files that it imports from its own folder go with a model"

logger = logging.get_logger("transformers.distgen")


def code_to_save(encodings: list[type]) -> dict[str, str]:
    """Give the remote code of these classes. Any saved folder may be uploaded, as `Trainer` does."""
    plugins = _plugins_of_encodings(encodings)
    for plugin in plugins:
        refuse_secrets(plugin)
    code = remote_code(plugins)
    names = ", ".join(dict.fromkeys(name for plugin in plugins for name in plugin))
    logger.warning_once(f"All the code of {names} is saved with the model, and becomes public wherever the model does.")
    return code


def check_upload(model: Any) -> None:
    code_to_save([kind for kind in model.config.encoding_classes() if plugged_in([kind.name])])
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        files = {path.name: path for path in Path(folder).iterdir()}
        require_same_elsewhere(files, stranger.sample_logits(Path(folder), type(model)))


def refuse_secrets(files: Mapping[str, bytes]) -> None:
    """The message gives the line's number, and never the line."""
    from .secrets import ALLOWED, secret_lines  # detect-secrets is slow to import

    for name, source in files.items():
        if lines := secret_lines(importlib.util.decode_source(source), name):
            problem = f"line {lines[0]} of {name} looks like a secret, and the whole file would become public"
            raise NotPortable(f"{problem}. Remove it there. If it is no secret, end the line with `# {ALLOWED}`.")


def require_self_contained(plugin: Files) -> None:
    """Refuse code that may give other logits elsewhere, as far as that shows without running it."""
    libraries = {*sys.stdlib_module_names, *importlib.metadata.packages_distributions(), "distgen_hf"}
    for name, source in plugin.items():
        for module in imported_modules(source):
            if module.partition(".")[0] not in libraries and f"{module}.py" not in plugin:
                raise NotPortable(f"{name} imports {module}, which is not an installed library. {_ONLY_HELPERS}.")
        for statement in as_imported(source).body:
            runs_at_import = not isinstance(statement, ast.FunctionDef | ast.ClassDef)
            for node in ast.walk(statement):
                if not isinstance(node, ast.Name | ast.Attribute):
                    continue
                used = node.id if isinstance(node, ast.Name) else node.attr
                if _READS_OUTSIDE.fullmatch(used) or (runs_at_import and _DRAWS_AT_RANDOM.fullmatch(used)):
                    problem = f"line {node.lineno} of {name} uses `{used}`, so it may give other logits elsewhere"
                    raise NotPortable(f"{problem}. If you trust the code, add --run-code to have that checked.")


def require_same_elsewhere(files: Mapping[str, Path], expected: Logits | None) -> None:
    """Run a model's files without this package. If no logits are `expected`, two such runs must agree."""
    found = _logits_elsewhere(files)
    if not same_logits(found, expected or _logits_elsewhere(files)):
        causes = "Look for random numbers, environment variables and edits since training"
        raise NotPortable(f"in a new process, its code gives other logits than those of the trained model. {causes}.")


def same_logits(one: Logits, other: Logits) -> bool:
    """An encoding with a threshold may round a few tokens the other way on another processor."""
    first, second = torch.tensor(one), torch.tensor(other)
    gaps = (first - second).abs().amax(dim=-1)
    return bool((gaps <= TOLERANCE * first.abs().max()).float().mean() >= 0.9)


def _plugins_of_encodings(encodings: Iterable[type]) -> list[Files]:
    def files_of(kind: type) -> Files | None:
        """A base class is among the helpers of its subclass, or in another plug-in, or else in a library."""
        return files_as_run(kind) or (files_on_disk(kind) if kind in encodings else None)

    return plugins_of(encodings, files_of)


def _logits_elsewhere(files: Mapping[str, Path]) -> Logits:
    with tempfile.TemporaryDirectory() as home:
        folder, report = Path(home, "model"), Path(home, "report.json")
        folder.mkdir()
        for name in (name for name in files if "/" not in name):  # transformers reads no subfolder
            shutil.copyfile(files[name], folder / name)
        environment = {name: os.environ[name] for name in _SYSTEM_VARIABLES if name in os.environ}
        environment |= {"HF_HOME": home, "HF_HUB_OFFLINE": "1", "TMPDIR": home}
        command = [sys.executable, "-P", stranger.__file__, str(folder), str(report)]
        done = subprocess.run(command, cwd=home, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        ended_early = {"error": f"the process ended with status {done.returncode}"}
        found: Any = json.loads(report.read_bytes()) if report.is_file() else ended_early
    if "error" in found:
        reason = " ".join(found["error"].split()).partition(". Run `pip")[0][:300]
        raise NotPortable(f"its code fails in a new process without distgen ({reason}). {_ONLY_HELPERS}.")
    return found["logits"]
