"""Chat templates with the habits of six families of models, and a server that reads conversations."""

import contextlib
import copy
import functools
import json
import re

from language import tokenizer
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter
from support import api

FAMILIES = {
    # Tools follow the system prompt, and results are messages of the user. Only a last reply shows its thinking.
    "qwen": (
        "{% set own = messages[0].role == 'system' %}"
        "{% if own or tools %}<|open|>system\n{{ messages[0].content if own }}"
        "{% for tool in tools or [] %}\n\n{{ tool | tojson }}{% endfor %}<|shut|>\n{% endif %}"
        "{% for m in messages[own | int :] %}<|open|>{{ 'user' if m.role == 'tool' else m.role }}{{ '\n' }}"
        "{{ '<think></think>' if loop.last and m.role == 'assistant' }}"
        "{{ '<result>\n' + m.content + '\n</result>' if m.role == 'tool' else m.content }}"
        "{% for each in m.tool_calls %}<call>{{ each.function | tojson }}</call>{% endfor %}<|shut|>\n{% endfor %}"
        "{{ '<|open|>assistant\n' if add_generation_prompt }}"
    ),
    # Tools open the first message of the user. A result is escaped, and a call stands alone in its message.
    "llama": (
        "{{ bos_token }}{% set first = (messages | selectattr('role', 'eq', 'user') | first) %}"
        "{% for m in messages %}<|open|>{{ m.role }}<|sep|>{{ '\n\n' }}"
        "{% if tools and m is sameas first %}Functions: {{ tools | tojson }}{{ '\n\n' }}{% endif %}"
        "{% if m.tool_calls %}{{ raise_exception('one call at a time') if m.tool_calls[1:] }}"
        "{{ m.tool_calls[0].function | tojson }}"
        "{% else %}{{ m.content | tojson if m.role == 'tool' else m.content | trim }}{% endif %}<|shut|>{% endfor %}"
        "{{ '<|open|>assistant<|sep|>\n\n' if add_generation_prompt }}"
    ),
    # The tools and the system prompt move to the last message of the user, and a space precedes each text.
    "mistral": (
        "{{ bos_token }}{% set own = messages[0].role == 'system' %}{% for m in messages[own | int :] %}"
        "{% if m.role == 'user' %}{{ tools | tojson if tools and loop.last }}"
        "<|open|> {{ messages[0].content + '\n\n' if own and loop.last }}{{ m.content }}<|sep|>"
        "{% else %} {{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}{{ eos_token }}{% endif %}{% endfor %}"
    ),
    # There are only two roles, which must alternate.
    "gemma": (
        "{{ bos_token }}{% for m in messages %}"
        "{{ raise_exception('roles must alternate') if m.role != loop.cycle('user', 'assistant') }}"
        "<|open|>{{ loop.cycle('user', 'model') }}\n{{ m.content | trim }}<|shut|>\n{% endfor %}"
        "{{ '<|open|>model\n' if add_generation_prompt }}"
    ),
    # Messages have channels, and the generation prompt ends inside a header.
    "harmony": (
        "<|open|>system<|sep|>{{ tools | map(attribute='function') | list | tojson if tools }}<|shut|>"
        "{% for m in messages %}{% for each in m.tool_calls %}<|open|>assistant to={{ each.function.name }}<|sep|>"
        "{{ each.function.arguments | tojson }}<|shut|>{% endfor %}{% if m.content %}"
        "<|open|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}<|sep|>{{ m.content }}<|shut|>"
        "{% endif %}{% endfor %}{{ '<|open|>assistant' if add_generation_prompt }}"
    ),
    # It shows any role, and drops calls without a word.
    "smol": (
        "{% for m in messages %}<|open|>{{ m.role }}\n{{ m.content }}<|shut|>\n{% endfor %}"
        "{{ '<|open|>assistant\n' if add_generation_prompt }}"
    ),
}
SCHEMA = TypeAdapter(CompletionCreateParamsNonStreaming)
_FACT = re.compile(r"(\w+) = ([ \w]+)\.")


@functools.cache
def with_template(template, style="bytes"):
    """`template` is a family's name, a template, or None for a model that has none."""
    words = copy.deepcopy(tokenizer(style))
    words.add_special_tokens({"extra_special_tokens": ["<|open|>", "<|shut|>", "<|sep|>", "<|channel|>"]})
    words.chat_template = FAMILIES.get(template, template)
    return words


def rendered(words, messages, tools=None):
    """Give transformers' own rendering of messages in OpenAI's schema."""
    messages = copy.deepcopy(messages)
    for message in messages:
        message["content"] = message["content"] or ""
        for each in message.get("tool_calls", ()):
            each["function"]["arguments"] = json.loads(each["function"]["arguments"])
    options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
    return words.apply_chat_template(messages, tools=tools or None, **options)


def tokens_between(words, text, source, question):
    """Count by brute force the tokens that hold no character of either."""
    start, end = text.rindex(source) + len(source), text.rindex(question)
    offsets = words(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    return sum(start <= first and last <= end and first < end for first, last in offsets)


def require_valid(request):
    """The package's types take lists lazily, so writing them out is what checks them."""
    written = json.loads(SCHEMA.dump_json(SCHEMA.validate_python(request), warnings=False))
    assert (written["messages"], written.get("tools")) == (request["messages"], request.get("tools"))
    messages, defined = request["messages"], {each["function"]["name"] for each in request.get("tools", ())}
    calls = [(place, each) for place, message in enumerate(messages) for each in message.get("tool_calls", ())]
    assert len({each["id"] for _, each in calls}) == len(calls) == sum(each["role"] == "tool" for each in messages)
    for place, each in calls:
        beside = messages[place + 1 :][: len(messages[place]["tool_calls"])]
        assert each["id"] in [message["tool_call_id"] for message in beside]
        assert each["function"]["name"] in defined
        assert isinstance(json.loads(each["function"]["arguments"]), dict)


def facts_in(messages):
    """Give the key and the value of each fact of a probe, with the number of the user's later messages."""
    later = [sum(each["role"] == "user" for each in messages[place + 1 : -1]) for place in range(len(messages))]
    found = (_FACT.findall(each["content"] or "") for each in messages)
    return [(key, value, turns) for facts, turns in zip(found, later, strict=True) for key, value in facts]


def recall(messages, is_recalled=lambda facts, place: True):
    facts, asked = facts_in(messages), re.findall(r"\w+", messages[-1]["content"])
    place = next((place for place, (key, *_) in enumerate(facts) if key in asked), None)
    return facts[place][1] if place is not None and is_recalled(facts, place) else "unknown"


@contextlib.contextmanager
def chat_server(answer=recall, words=None):
    """Gives the URL and the requests. It counts each prompt in the template of `words`, if those are given."""

    def respond(path, request):
        if "messages" not in request:
            return 404, {"error": {"message": "there is only the chat route"}}
        message = answer(request["messages"])
        message = {"content": message} if isinstance(message, str) else message
        body = {"choices": [{"message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}]}
        if words:
            text = rendered(words, request["messages"], request.get("tools"))
            body["usage"] = {"prompt_tokens": len(words.backend_tokenizer.encode(text, add_special_tokens=False))}
        return 200, body

    with api(respond) as served:
        yield served
