"""A real llama.cpp and a real Ollama on loopback, for SmolLM2, with a small converter, which packaged builds lack."""

import contextlib
import json
import os
import subprocess
import urllib.request

import gguf
import torch
from support import free_port, wait_for
from transformers import AutoModelForCausalLM, AutoTokenizer


def write_gguf(name, path):
    """In F16."""
    model, words = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), AutoTokenizer.from_pretrained(name)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokens = words.convert_ids_to_tokens(range(config.vocab_size))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if n in words.added_tokens_decoder else gguf.TokenType.NORMAL
            for n in range(len(tokens))
        ]
    )
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(words.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_bos_token_id(words.bos_token_id)
    writer.add_eos_token_id(words.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(words.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        weight = weight.detach()
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # RoPE pairs neighbours there, and halves here
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(key, [".weight"]), (weight.half() if weight.ndim == 2 else weight).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextlib.contextmanager
def _running(command, ready_url, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:

        def is_ready():
            assert process.poll() is None, f"{command[0]} stopped"
            with contextlib.suppress(OSError), urllib.request.urlopen(ready_url):
                return True

        try:
            wait_for(is_ready)
            yield
        finally:
            process.terminate()  # so that Ollama stops the process that holds its model


@contextlib.contextmanager
def llama_server(path, *flags, port=None):
    """Its URL."""
    port = port or free_port()
    command = ["llama-server", "-m", path, "--host", "127.0.0.1", "--port", str(port), "-t", "1", *flags]
    with _running(command, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextlib.contextmanager
def ollama_server(weights, home, template=None, **context_sizes):
    """Its URL. Each other keyword names a model of these weights, and gives its `num_ctx`."""
    host = f"127.0.0.1:{free_port()}"
    env = os.environ | {"HOME": str(home), "OLLAMA_MODELS": str(home / "models")}
    env |= {"OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    with _running(["ollama", "serve"], f"http://{host}/api/version", env=env):
        for name, size in context_sizes.items():
            settings = f"FROM {weights}\nPARAMETER num_thread 1\nPARAMETER num_ctx {size}\n"
            (home / "Modelfile").write_text(settings + (f'TEMPLATE """{template}"""\n' if template else ""))
            subprocess.run(
                ["ollama", "create", name, "-f", home / "Modelfile"], env=env, check=True, capture_output=True
            )
        yield f"http://{host}/v1"
