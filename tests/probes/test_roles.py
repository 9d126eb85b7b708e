"""Rows that are conversations: they are the template's own rendering, and their distances are exact."""

import functools
import random
from collections import defaultdict

import pytest
from chats import FAMILIES, facts_in, rendered, tokens_between, with_template
from language import language_model, plain_logprob, read_items
from test_layout import branches

from eval_harness import UsageError, explain, locate, probe
from eval_harness.analysis.ladder import CONDITIONS
from eval_harness.probing.rows.layouts.choice import layout_of_probe
from eval_harness.probing.rows.probe import PROBES
from eval_harness.probing.variants import parse_options
from eval_harness.text.tokens import Tokens

NAMES = ["tool_result", "instruction", "system_instruction"]
PLAIN = {  # what each family cannot render in turns that add up
    ("mistral", "tool_result"): ["tools_as_text"],
    ("mistral", "system_instruction"): ["system_as_text"],
    ("gemma", "tool_result"): ["tools_as_text"],
    ("gemma", "system_instruction"): ["system_as_text"],
    ("smol", "tool_result"): ["tools_as_text"],
}


def layout(name, words, length=1400, **options):
    return layout_of_probe(PROBES[name](Tokens(words, chat=False, name="tiny")), parse_options(options), length)


def check_rows(made, distances):
    """Set each row against transformers' rendering of its messages, and count its distance in that."""
    words, seen = made.tokens.tokenizer, defaultdict(list)
    arrangement = made.arrange(distances)
    for context, branch in branches(arrangement):
        row, (question, cue) = context.row(branch), branch.question
        text = rendered(words, *context.request(branch)) + made.tokens.before_reply + cue
        answer = made.tokens.piece_text(branch.answer)
        assert len(row) == made.context_length
        assert row[: branch.answer_start + len(branch.answer)] == words.encode(text + answer, add_special_tokens=False)
        assert text.count(f"{answer}.") == (branch.distance is not None)
        if branch.distance is not None:
            assert tokens_between(words, text, f"{answer}.", question) == branch.distance
        seen[branch.distance].append(branch.example)
    assert {d: sorted(e) for d, e in seen.items()} == {
        d: list(range(made.options.examples)) for d in [*distances, None]
    }
    return arrangement


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_row_is_the_templates_own_rendering_at_exactly_its_distance(family, name):
    rng = random.Random(family + name)
    words = with_template(family, "pieces" if family in ("mistral", "gemma") else "bytes")
    options = {"examples": 3, "decoys": 2, "seed": rng.randrange(9), "anchor": rng.choice(["query", "source"])}
    made = layout(name, words, rng.randint(1100, 1300), **options)
    distances = [made.nearest, rng.randrange(made.nearest + 1, made.largest), made.largest]
    arrangement = check_rows(made, distances)
    assert arrangement.contexts[0].conversation.template.plain == PLAIN.get((family, name), [])


@pytest.mark.parametrize("name", NAMES[:2])
def test_only_the_distance_changes_between_the_rows_of_an_example(name):
    made = layout(name, with_template("qwen"), examples=6, decoys=3)
    arrangement, rows = made.arrange([made.nearest, made.nearest + 7, made.largest]), defaultdict(set)
    for context, branch in branches(arrangement):
        facts = facts_in(context.messages(branch))
        if branch.distance is not None:
            rows[branch.example].add((branch.slot, branch.cut, branch.question, tuple(fact[:2] for fact in facts)))
            (turns,) = (turns for _, value, turns in facts if value == made.tokens.answer_text(branch.answer))
            assert branch.columns["turns_between"] == turns
    assert [len(each) for each in rows.values()] == [1] * 6
    assert (arrangement.moves_with_distance(), arrangement.decoys, len(arrangement.contexts)) == ([], 3, 2 * 3)


@pytest.mark.slow
def test_a_row_does_not_depend_on_which_other_rows_are_built():
    made = layout("tool_result", with_template("smol"), examples=8)
    whole = {(b.example, b.distance): c.row(b)[: b.answer_start] for c, b in branches(made.arrange([500, 700]))}
    (alone,) = made.arrange_rows([(5, 700)])
    assert alone.row(alone.branches[0])[: alone.branches[0].answer_start] == whole[5, 700]


def test_each_condition_of_an_explanation_makes_its_one_change():
    made = layout("tool_result", with_template("smol"), examples=4, decoys=3, shots=0)
    for condition in CONDITIONS:
        for context, branch in branches(made.arrange_under(condition, [500])):
            messages, words = context.messages(branch), made.tokens.tokenizer
            assert len(facts_in(messages)) == (1 if condition.is_alone else 4)
            assert (context.row_length < 1000) == condition.is_short
            if branch.distance is not None:
                text, answer = rendered(words, *context.request(branch)), made.tokens.piece_text(branch.answer)
                assert tokens_between(words, text, f"{answer}.", branch.question.text) == 500


def run(words, **options):
    options = {"probe": "tool_result", "examples": 2, "decoys": 1, "distances": [300], "context_length": 700} | options
    return probe(language_model(), tokenizer=words, progress=False, **options)


@pytest.mark.parametrize(
    ("family", "plain", "words"),
    [
        ("smol", "tools_as_text", "was given tools as plain text"),
        pytest.param(None, "transcript", "has no chat template", marks=pytest.mark.slow),
    ],
)
def test_a_plain_rendering_is_named_and_scored_as_its_whole_rows(family, plain, words, tmp_path, distgen):
    model = language_model()
    model.resize_token_embeddings(4010, mean_resizing=False)
    options = {"examples": 2, "decoys": 1, "distances": [200, 250], "context_length": 800, "save_inputs": True}
    found = probe(model, tokenizer=with_template(family), probe="tool_result", out=tmp_path, progress=False, **options)
    assert (found.meta.curves[0].prompt, found.meta.curves[0].plain_rendering) == ("conversation", [plain])
    assert any(words in caveat for caveat in found.content().caveats)
    for item in read_items(tmp_path):
        assert item["logprob"] == pytest.approx(plain_logprob(model, item), abs=1e-3)
    assert "get_code" in distgen("show", str(tmp_path), "--full")[1]


NUMBERED = "{% for m in messages %}{{ loop.index }} {{ m.role }}: {{ m.content }}\n{% endfor %}"
FORGETFUL = "{% for m in messages if m.role == 'user' %}{{ m.content }}\n{% endfor %}"


@pytest.mark.parametrize(
    ("template", "options", "problem"),
    [
        (NUMBERED, {}, "renders a turn differently in different places"),
        (FORGETFUL, {}, "leaves out the assistant's message"),
        ("smol", {"distances": [5]}, r"5 is too near .* Use distances in \d+-\d+, or fewer --decoys"),
        ("smol", {"context_length": 150, "decoys": None}, "too short for tool_result"),
        ("smol", {"layout": "scattered"}, "cannot place the turns of a conversation"),
        ("smol", {"repeat": "query"}, "--repeat does not apply to conversations"),
        ("smol", {"filler": "facts"}, "--filler facts does not apply"),
        ("smol", {"probe": "key_value", "roles": "text"}, "--roles does nothing for key_value"),
    ],
)
def test_what_a_conversation_cannot_be_is_refused(template, options, problem):
    with pytest.raises(UsageError, match=problem):
        run(with_template(template), **options)


@pytest.mark.parametrize("command", [explain, functools.partial(locate, over="length")], ids=["explain", "locate"])
def test_the_length_cannot_be_varied_alone_with_a_rule_in_the_system_prompt(command):
    with pytest.raises(UsageError, match="Use --probe instruction"):
        command(language_model(), tokenizer=with_template("smol"), probe="system_instruction", progress=False)


def test_all_probes_are_still_those_that_need_no_chat_template():
    assert set(parse_options({"probe": "all"}).probe).isdisjoint(NAMES)
