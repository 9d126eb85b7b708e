"""Small transformers with any positional encoding, and the tasks that they are trained on.

Importing the package registers the models with transformers' Auto classes.
"""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM

from .model.configuration_distgen import DistGenConfig
from .model.encoding import ENCODINGS, Encoding, register_encoding
from .model.frame import Frame
from .model.modeling_distgen import DistGenForCausalLM, DistGenForMaskedLM, DistGenModel
from .tasks.delay import DelayTask
from .tasks.episode import FILLER, Episode, Recall, scatter
from .tasks.episodic import EpisodeTask
from .tasks.length import LengthTask
from .tasks.task import get_task, register_task
from .tasks.tokenizer import build_tokenizer
from .training.collator import SkipCollator
from .training.soap import Soap

__all__ = [
    "ENCODINGS",
    "FILLER",
    "DelayTask",
    "DistGenConfig",
    "DistGenForCausalLM",
    "DistGenForMaskedLM",
    "DistGenModel",
    "Encoding",
    "Episode",
    "EpisodeTask",
    "Frame",
    "LengthTask",
    "Recall",
    "SkipCollator",
    "Soap",
    "build_tokenizer",
    "get_task",
    "register_encoding",
    "register_task",
    "scatter",
]

AutoConfig.register(DistGenConfig.model_type, DistGenConfig, exist_ok=True)
AutoModel.register(DistGenConfig, DistGenModel, exist_ok=True)
AutoModelForCausalLM.register(DistGenConfig, DistGenForCausalLM, exist_ok=True)
AutoModelForMaskedLM.register(DistGenConfig, DistGenForMaskedLM, exist_ok=True)
