"""Tokenizers and chat templates with habits of their own."""

import base64
import copy
import json

import pytest
from language import tokenizer
from transformers import AutoConfig, AutoTokenizer

from eval_harness.runtime.loading import load_tokenizer
from eval_harness.text.counting import TokenCounter
from eval_harness.text.tokens import Tokens

HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>"
    "{{ m.content }}<|end|>{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}"
)


def with_template(template, **special):
    changed = copy.deepcopy(tokenizer())
    changed.add_special_tokens(special)
    changed.chat_template = template
    return changed


def test_a_reply_is_begun_after_its_header():
    words = with_template(HARMONY)
    assert Tokens(words, chat=True, name="oss").turn == "<|end|><|start|>assistant<|channel|>final<|message|>"
    assert Tokens(words, chat=True, name="oss", begins_reply=False).turn == "<|end|><|start|>assistant"


@pytest.mark.parametrize("chat", [False, True])
def test_gemma_gets_one_bos_though_only_its_template_adds_it(chat):
    words = with_template("{{ bos_token }}{{ messages[0].content }}\n", bos_token="<bos>")
    opening = Tokens(words, chat=chat, name="gemma").opening("Hello")
    assert (words.bos_token_id in words.encode("Hello"), opening.count(words.bos_token_id)) == (False, 1)
    assert opening[0] == words.bos_token_id


def test_the_clock_stands_still_whatever_the_format_is_given_as():
    words = with_template("{% set form = '%Y-%m-%d' %}{{ strftime_now(form) }} {{ messages[0].content }}")
    assert words.decode(Tokens(words, chat=True, name="dated").opening("Hi")) == "2025-01-01 Hi"


def test_a_mistral_tokenizer_is_loaded_in_the_class_that_has_offsets(tmp_path):
    """Where mistral-common is installed, transformers would choose another, which a user may also pass in."""
    vocabulary = [
        {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None} for n in range(256)
    ]
    names = ["<unk>", "<s>", "</s>", "<pad>", "[TOOL_CALLS]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]"]
    names += [f"[{slash}{name}]" for name in ("INST", "AVAILABLE_TOOLS", "TOOL_RESULTS") for slash in ("", "/")]
    special = [{"rank": n, "token_str": text, "is_control": True} for n, text in enumerate(names)]
    settings = {
        "pattern": r" ?\w+|\s+|.",
        "num_vocab_tokens": 256,
        "default_vocab_size": 356,
        "default_num_special_tokens": 100,
        "version": "v3",
    }
    (tmp_path / "tekken.json").write_text(
        json.dumps({"config": settings, "vocab": vocabulary, "special_tokens": special})
    )
    AutoConfig.for_model("mistral").save_pretrained(tmp_path)
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    for given in [tmp_path, theirs] if type(theirs).__name__ == "MistralCommonBackend" else [tmp_path]:
        ours = load_tokenizer(given)
        assert Tokens(ours, chat=False, name="mistral").opening("Hi you") == [1, *(100 + byte for byte in b"Hi you")]
        assert TokenCounter(ours, "mistral").distances(["Hi you"], [2]) == [4]
