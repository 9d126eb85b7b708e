"""A model that lies in a folder or on the Hub, whole or as an adapter of another."""

import os
from pathlib import Path
from typing import Any

from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from ..errors import UsageError
from ..runtime.loading import load_whole, loading
from . import adapters, configs


class Checkpoint:
    """Everything but `load` reads small files only, or hashes large ones."""

    def __init__(self, source: str, options: Any) -> None:
        _refuse_gguf(source)
        self.source, self._options = source, options
        self.adapter = adapters.read_adapter(source, options.revision)
        self.base = self.adapter["base_model_name_or_path"] if self.adapter else source
        self._revision = self.adapter.get("revision") if self.adapter else options.revision
        self.config = configs.load_config(self.base, options.model_copy(update={"revision": self._revision}))

    @property
    def tokenizer_home(self) -> tuple[str, str | None]:
        """With its revision."""
        has_its_own = not self.adapter or adapters.find_file(
            self.source, "tokenizer_config.json", self._options.revision
        )
        return (self.source, self._options.revision) if has_its_own else (self.base, self._revision)

    def fingerprint(self) -> str:
        base = configs.stored_fingerprint(self.base, self._revision)
        if not self.adapter:
            return base
        return f"{base}+{configs.stored_fingerprint(self.source, self._options.revision, adapters.CONFIG)}"

    def load(self, dtype: str) -> Any:
        base, options = self.base, self._options
        if not any(adapters.find_file(base, f"model.safetensors{end}", self._revision) for end in ("", ".index.json")):
            raise UsageError(f"{base} has no safetensors weights. Pickled weights are never loaded; convert them.")
        with loading(self.source):
            model = load_whole(
                AutoModelForCausalLM if configs.has_causal_class(self.config) else AutoModelForImageTextToText,
                base,
                base,
                surplus_ok=True,  # such as a vision tower
                revision=self._revision,
                trust_remote_code=options.trust_remote_code,
                dtype=dtype,
                device_map=options.device_map,
                attn_implementation=options.attn_implementation,
            )
            return adapters.attach(model, self.source, options.revision) if self.adapter else model


def _refuse_gguf(source: str) -> None:
    """transformers would undo the quantization, and so measure another model than the one that is served."""
    folder = Path(source)
    only_gguf = folder.is_dir() and any(folder.glob("*.gguf")) and not any(folder.glob("*.safetensors"))
    if only_gguf or (source.lower().endswith((".gguf", "-gguf")) and not os.path.isdir(source)):
        serve = f"llama-server -m {source}" if folder.is_file() else "llama-server -m FILE.gguf"
        raise UsageError(
            f"{source} is a GGUF build, which is probed through its server. Start `{serve} --port 8080`, and add "
            "--endpoint http://localhost:8080/v1, with the model that it was made from as --tokenizer."
        )
