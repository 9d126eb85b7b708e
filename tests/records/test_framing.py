"""The distances in a log are those of its prompts, as transformers renders them."""

import json

import pytest
from transformers import AutoTokenizer

from eval_harness import audit
from eval_harness.text.messages import assistant, call, result, user, with_parsed_arguments, with_tools_as_text

WITH_TOOLS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'tool' %}<tool_response>\n{{ m.content }}\n</tool_response>{% else %}{{ m.content }}{% endif %}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}'
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def chat(turns_between):
    def turn(number, asked, found):
        calling = assistant("", [call(f"call0000{number}", "get_order", {"query": asked})])
        return [user("Please look it up."), calling, result(f"call0000{number}", found), assistant("I have looked")]

    between = [message for number in range(turns_between) for message in turn(number + 1, "news", "nothing new")]
    return [*turn(0, "mine", "It is KX-4821 today"), *between, *turn(9, "order KX-4821", "gone")]


@pytest.mark.parametrize("has_tools", [True, False])
def test_a_distance_counts_the_templates_tokens(has_tools, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.chat_template = WITH_TOOLS if has_tools else tokenizer.chat_template
    chats, expected = [chat(count) for count in (0, 1, 7)], []
    for messages in chats:
        shown = with_parsed_arguments(messages) if has_tools else with_tools_as_text(messages)
        _, between, _ = tokenizer.apply_chat_template(shown, tokenize=False).split(" KX-4821")
        expected.append(len(tokenizer.encode(between)))
    (log := tmp_path / "log.jsonl").write_text("".join(json.dumps({"messages": each}) + "\n" for each in chats))
    found = audit(log, tokenizer=tokenizer, log=True, progress=False)
    assert found.distances["distance"].tolist() == pytest.approx(expected, rel=0.03, abs=2)
