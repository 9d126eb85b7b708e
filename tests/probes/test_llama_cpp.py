import shutil

import pytest
from llama_cpp_server import llama_server, write_gguf

from eval_harness import compare, probe

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = {"context_length": 320, "distances": "20-230:30", "examples": 8, "progress": False}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")
def test_an_f16_build_agrees_with_the_local_model_and_answers_on_both_routes(tmp_path):
    with llama_server(write_gguf(MODEL, tmp_path / "f16.gguf")) as url:
        served = probe(MODEL, endpoint=url, **ROWS)
        replied = probe(MODEL, endpoint=url, api="chat", **ROWS | {"distances": [20, 100], "examples": 3})
    local = probe(MODEL, **ROWS)
    (whole,) = compare(local, served).summary.to_dict("records")
    assert 0.3 < whole["a_score"] < 1
    assert whole["gained"] + whole["lost"] <= 0.05 * whole["n"]
    assert (served.items["logprob"] - local.items["logprob"]).abs().dropna().quantile(0.9) < 0.2
    assert served.summary["cached_tokens"][0] > 0.7 * served.summary["prompt_tokens"][0]

    assert set(replied.items["status"]) == {"ok"}
    assert replied.items["prompt_tokens"].tolist() == replied.items["sent_tokens"].tolist()
