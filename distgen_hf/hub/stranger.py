"""A script that loads a model's folder as a stranger would, with nothing but installed libraries.

It is given the folder and a file to write to. That file gets the model's sample logits, or the reason that it has none.
"""

import json
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

import torch
import transformers

SAMPLE_TOKENS = 512  # The sample row is as long as the model's rows, up to this.
KEPT_TOKENS, KEPT_WORDS = 64, 8  # Of its logits, those of the last tokens and the first words are kept.


@torch.no_grad()
def sample_logits(folder: Path, model_class: Any, **options: Any) -> list[list[float]]:
    """Load a saved model in fp32 on the CPU, and give some of its logits for a row that is always the same."""
    with torch.random.fork_rng([]):
        model = model_class.from_pretrained(folder, dtype=torch.float32, **options)
        places = torch.arange(min(model.config.max_position_embeddings, SAMPLE_TOKENS))
        ids = (places * places + places // 3) % model.config.vocab_size
        return model(ids[None]).logits[0, -KEPT_TOKENS:, :KEPT_WORDS].tolist()


def _logits_of_a_stranger(folder: Path) -> list[list[float]]:
    is_encoder = json.loads((folder / "config.json").read_bytes()).get("attention") == "bidirectional"
    model_class = transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
    libraries = {name.partition(".")[0] for name in sys.modules}
    used: list[Any] = []

    def note_what_a_plugin_reads(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
            if any(os.path.basename(caller).startswith("plugin_") for caller in callers):
                used.append(arguments[0])

    sys.addaudithook(note_what_a_plugin_reads)
    logits = sample_logits(folder, model_class, trust_remote_code=True)
    imported = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in libraries]
    used += [file for module in imported if (file := getattr(module, "__dict__", {}).get("__file__"))]
    for path in map(Path, used):
        if path.is_file() and not _everyone_has(path.resolve()):
            raise OSError(f"it uses {path}, which is no part of an installed library")
    return logits


def _everyone_has(path: Path) -> bool:
    """The working folder holds the model and transformers' copy of its code."""
    homes = [os.getcwd(), sysconfig.get_path("stdlib"), *torch.__path__, *transformers.__path__, "/proc", "/sys"]
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(is_installed) or any(path.is_relative_to(Path(home).resolve()) for home in homes)


def main(folder: str, report: str) -> None:
    sys.modules["distgen_hf"] = sys.modules["eval_harness"] = None  # type: ignore[assignment]
    try:
        found: dict[str, Any] = {"logits": _logits_of_a_stranger(Path(folder))}
    except Exception as error:  # A plug-in may fail in any way.
        found = {"error": f"{type(error).__name__}: {error}"}
    Path(report).write_text(json.dumps(found), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
