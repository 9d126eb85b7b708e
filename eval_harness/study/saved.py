"""Models that were trained here, from a folder or the Hub. Their remote code is never run."""

import hashlib
import json
from pathlib import Path

import torch

from distgen_hf import DistGenConfig
from distgen_hf.hub.access import HubError, local_copy
from distgen_hf.model.modeling_distgen import DistGenLanguageModel, language_model_class
from distgen_hf.model.options import OptionError

from ..errors import Damaged, UsageError, as_usage_error
from ..runtime.loading import load_whole
from ..storage.runs import RunFolder
from .plugins import plugin_hint


def model_name(model: str) -> str:
    """A run's name for `runs/RUN/model`; otherwise the last part of the path or Hub id."""
    path = Path(model).absolute()
    return path.parent.name if path.name == "model" else path.name


def load_model(name: str, dtype: str = "float32") -> DistGenLanguageModel:
    with as_usage_error(HubError):
        folder = local_copy(name, "model", ["config.json", "*.safetensors", "*.safetensors.index.json"])
    if (folder / "model" / "config.json").is_file():
        folder /= "model"
    try:
        config = json.loads((folder / "config.json").read_text("utf-8-sig"))
    except (FileNotFoundError, json.JSONDecodeError):
        raise UsageError(f"{name} has no sound config.json. A study's models are in OUT/runs/RUN/model.") from None
    if (kind := config.get("model_type")) != DistGenConfig.model_type:
        raise UsageError(f"{name} is a {kind} model, not one trained with distgen. Use `distgen probe` for it.")
    if not any(folder.glob("*.safetensors")):
        raise UsageError(f"{name} has no safetensors weights. Pickled weights are never loaded.")
    try:
        model = load_whole(language_model_class(config.get("attention")), folder, name, surplus_ok=False, dtype=dtype)
    except OptionError as error:
        raise UsageError(f"{name}/config.json: {error}{plugin_hint(error)}") from None
    _check_against_its_run(model, folder.absolute())
    return model


def _check_against_its_run(model: DistGenLanguageModel, folder: Path) -> None:
    """Weights whose end was lost to zeros still load. A model that lies in its run's folder can be checked."""
    run = RunFolder(folder.parent)
    expected = run.sound_outcome().get("weights") if folder == run.model else None
    if expected and expected != fingerprint(model):
        remedy = "Repeat its study to train it again. If you saved it yourself, move it out of the run's folder."
        raise Damaged(next(folder.glob("*.safetensors")), remedy)


def fingerprint(model: DistGenLanguageModel) -> str:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
