"""A real llama.cpp and a real Ollama give the local model's answers, or the report says first why they cannot."""

import re
import shutil

import pytest
from huggingface_hub import snapshot_download
from real_servers import llama_server, ollama_server, write_gguf
from transformers import AutoTokenizer

from eval_harness import UsageError, compare, locate, probe

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PENALTIES = ("--repeat-penalty", "1.5", "--dry-multiplier", "2", "--dry-allowed-length", "1")  # Ollama has its own
FEW = {"probe": "full_copy", "context_length": 128, "distances": [16, 72], "examples": 2, "shots": 0, "decoys": 1}
MANY = {"probe": ["key_value", "full_copy"], "context_length": 384, "distances": [16, 72, 200], "examples": 24}

pytestmark = pytest.mark.skipif(
    not (shutil.which("llama-server") and shutil.which("ollama")), reason="needs llama.cpp and Ollama"
)


@pytest.fixture(scope="module")
def f16(tmp_path_factory):
    return write_gguf(MODEL, tmp_path_factory.mktemp("gguf") / "f16.gguf")


def run(name, **options):
    return probe(name, tokenizer=MODEL, progress=False, **options)


@pytest.mark.parametrize("rows", [FEW, pytest.param(MANY, marks=pytest.mark.slow)], ids=["few", "many"])
def test_both_give_the_local_answers_near_and_far_whatever_their_penalties(rows, f16, tmp_path):
    local = run(MODEL, **rows)
    assert local.results["exact_match"].min() > 0.3
    size = rows["context_length"] + 32
    servers = [ollama_server(f16, tmp_path, smol=size), llama_server(f16, "-c", "2048", *PENALTIES)]
    for server in servers:
        with server as url:
            served = run("smol", endpoint=url, concurrency=1, timeout=60, retries=0, **rows)
            assert not served.failed, served.summary["error"][0]
            if server is servers[0]:
                with pytest.raises(UsageError, match=f"The server's context is {size} tokens"):
                    run("smol", endpoint=url, **rows | {"context_length": size + 16})
        assert set(served.items["status"]) == {"ok"}
        agrees = (served.items["exact_match"] == local.items["exact_match"]).groupby(local.items["distance"]).mean()
        print(f"Agreement by distance: {agrees.round(3).to_dict()}")
        assert agrees.min() >= 0.95
        assert (served.items["logprob"] - local.items["logprob"]).abs().dropna().quantile(0.9) < 0.2
        assert set(compare(local, served).summary["verdict"]) == {"no detectable difference"}


@pytest.mark.slow
def test_llama_cpp_replies_on_its_chat_route_and_reuses_its_prefix_cache(f16):
    with llama_server(f16, "-c", "768") as url:
        replied = run("smol", endpoint=url, api="chat", context_length=160, distances=[32], examples=2, concurrency=1)
    assert not replied.failed
    assert replied.items["prompt_tokens"].tolist() == replied.items["sent_tokens"].tolist()
    assert replied.summary["cached_tokens"][0] > 0.5 * replied.summary["prompt_tokens"][0]


@pytest.mark.slow
@pytest.mark.parametrize("server", ["llama.cpp", "Ollama"])
def test_a_chat_that_fills_the_servers_context_is_stopped_with_the_limit(server, f16, tmp_path):
    rows = {"api": "chat", "context_length": 256, "distances": [64], "examples": 4}
    with llama_server(f16, "-c", "256") if server == "llama.cpp" else ollama_server(f16, tmp_path, smol=256) as url:
        results = run("smol", endpoint=url, **rows)
    assert results.failed
    assert re.search(r"The server's context is 25\d tokens.*use --context-length 1\d\d", results.summary["error"][0])


@pytest.mark.slow
def test_an_import_into_ollama_that_splits_text_otherwise_is_said_first(tmp_path):
    snapshot = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    with ollama_server(shutil.copytree(snapshot, tmp_path / "weights"), tmp_path, smol=512) as url:
        results = run("smol", endpoint=url, **FEW | {"probe": "key_value"})
    is_split_alike = results.items["prompt_tokens"].tolist() == results.items["sent_tokens"].tolist()
    assert not results.failed
    assert ("splits the rows into other tokens" in results.content().conclusion[0][1]) != is_split_alike


@pytest.mark.slow
def test_locate_finds_llama_cpps_context_limit(f16):
    with llama_server(f16, "-c", "256", "-np", "1") as url:
        options = {"context_length": 1024, "decoys": 1, "concurrency": 1, "progress": False}
        found = locate("smol", over="length", endpoint=url, tokenizer=MODEL, **options)
    print(found.content().verdicts)
    assert (found.verdict, found.summary["cause"][0]) == ("edge", "limit")
    assert abs(found.edge - 256) <= 0.03 * 256


# SmolLM2's own template has no tools. These are like it and show them, in Jinja and in Ollama's language.
WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\n{% for tool in tools %}{{ tool.function.name }}\n{% endfor %}<|im_end|>\n"
    "{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for each in m.tool_calls or [] %}<tool_call>"
    '{"name": "{{ each.function.name }}", "arguments": {{ each.function.arguments | tojson }}}</tool_call>'
    "{% endfor %}<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
OLLAMAS_WITH_TOOLS = (
    "{{ if .Tools }}<|im_start|>system\n{{ range .Tools }}{{ .Function.Name }}\n{{ end }}<|im_end|>\n"
    "{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}"
    '{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", '
    '"arguments": {"name": "{{ index .Function.Arguments "name" }}"}}</tool_call>'
    "{{ end }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)
AGENT = {"probe": "tool_result", "context_length": 200, "distances": [50], "examples": 1, "decoys": 0, "shots": 0}


def ask_with_tools(url, **options):
    words = AutoTokenizer.from_pretrained(MODEL)
    words.chat_template = WITH_TOOLS
    patience = {"max_new_tokens": 2, "concurrency": 1, "retries": 0}
    return probe("smol", endpoint=url, api="chat", tokenizer=words, progress=False, **AGENT | patience | options)


@pytest.mark.slow
def test_both_take_conversations_with_tools_and_count_our_tokens(f16, tmp_path):
    for server in (
        llama_server(f16, "-c", "512", "--jinja", "--chat-template", WITH_TOOLS),
        ollama_server(f16, tmp_path, OLLAMAS_WITH_TOOLS, smol=512),
    ):
        with server as url:
            served = ask_with_tools(url)
        assert served.meta.curves[0].plain_rendering == []
        assert served.items["prompt_tokens"].tolist() == served.items["sent_tokens"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("server", ["llama.cpp", "Ollama"])
def test_a_servers_template_without_tools_is_found_out_and_then_sent_text(server, f16, tmp_path):
    with llama_server(f16, "-c", "512") if server == "llama.cpp" else ollama_server(f16, tmp_path, smol=512) as url:
        with pytest.raises(UsageError, match="Add --roles text"):
            ask_with_tools(url)
        served = ask_with_tools(url, roles="text")
    assert served.meta.curves[0].plain_rendering == ["tools_as_text"]
    assert (served.items["prompt_tokens"] >= served.items["sent_tokens"]).tolist() == [True, True]
