import random
import re
from collections import defaultdict

import pytest
from language import tokenizer

from eval_harness.probing.plan import default_distances
from eval_harness.probing.rows.conversation_probes import ConversationProbe
from eval_harness.probing.rows.layouts.layout import LAYOUTS
from eval_harness.probing.rows.probe import PROBES
from eval_harness.probing.rows.words import PAYLOAD_WORDS
from eval_harness.probing.variants import parse_options
from eval_harness.text.tokens import Tokens

NAMES = [name for name, kind in PROBES.items() if not issubclass(kind, ConversationProbe)]


def layout(name="key_value", context=400, style="bytes", **options):
    tokens = Tokens(tokenizer(style), chat=options.get("chat", False), name="tiny")
    settings = parse_options(options)
    return LAYOUTS[settings.layout](PROBES[name](tokens), settings, context)


def branches(arrangement):
    return [(context, branch) for context in arrangement.contexts for branch in context.branches]


def in_order(wanted, among):
    remaining = iter(among)
    return all(token in remaining for token in wanted)


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("style", ["bytes", "pieces"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", LAYOUTS)
def test_every_row_has_exactly_its_length_and_distance(kind, name, style, chat):
    rng, words = random.Random(f"{name}{style}{chat}"), tokenizer(style)
    for trial in range(8):
        length, examples = rng.randint(400, 560), rng.randint(1, 9)
        options = {"anchor": ["query", "source"][trial % 2], "isolated": trial in (2, 3), "examples": examples}
        options |= {
            "filler": [None, "prose", "repeat", "words"][trial // 2],
            "seed": trial,
            "chat": chat,
            "layout": kind,
        }
        made = layout(name, length, style, **options)
        distances = sorted({0, made.largest, *rng.sample(range(made.largest), rng.randint(0, 8))})
        arrangement, seen = made.arrange(distances), defaultdict(list)
        for context, branch in branches(arrangement):
            inputs = context.inputs(branch)
            ids, (asked, answered) = inputs["input_ids"], inputs["query_span"]
            answer = ids[slice(*inputs["answer_span"])]
            assert len(ids) == length
            last_queries = arrangement.decoys * made.source_length if kind == "block" else 0
            assert options["anchor"] == "source" or inputs["answer_span"][1] >= length - last_queries
            assert ids.count(0) == ids[:1].count(0) == (chat or style == "pieces")
            facts = (arrangement.decoys + 1) * (1 + made.probe.earlier_values)
            assert len(context.candidates) == facts == len({c[0] for c in context.candidates})
            seen[branch.distance].append(branch.example)
            if branch.distance is None:
                assert answer[0] not in [candidate[0] for candidate in context.candidates]
                continue
            source = ids[slice(*inputs["source_span"])]
            assert asked - inputs["source_span"][1] == branch.distance
            assert in_order(re.findall(r"\w+", words.decode(answer)), re.findall(r"\w+", words.decode(source)))
            assert (words.decode(answer) in words.decode(source)) == ("selective" not in name)
            asked_for = re.findall(r" \w+", words.decode(ids[asked:answered]))
            (key,) = (
                set(asked_for) & {f" {word}" for word in PAYLOAD_WORDS} & set(re.findall(r" \w+", words.decode(source)))
            )
            assert re.findall(r" \w+", words.decode(ids[:asked])).count(key) == 1 + made.probe.earlier_values
        assert {d: sorted(e) for d, e in seen.items()} == {d: list(range(examples)) for d in [*distances, None]}


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("style", ["bytes", "pieces"])
@pytest.mark.parametrize("name", NAMES)
def test_rows_are_the_tokens_of_their_own_text(name, style, chat):
    made, words = layout(name, style=style, chat=chat, examples=3), tokenizer(style)
    for context, branch in branches(made.arrange(default_distances([made]))):
        ids = context.row(branch)
        assert (
            words.encode(
                words.decode(ids[len(made.probe.tokens.automatic) * (not chat) :]), add_special_tokens=not chat
            )
            == ids
        )


@pytest.mark.parametrize("options", [{}, {"isolated": True}, {"anchor": "source"}, {"decoys": 1}])
@pytest.mark.parametrize("examples", [5, 70])
def test_a_scattered_example_is_the_same_payload_at_every_distance_and_in_every_mode(options, examples):
    def payloads(**more):
        made = layout(layout="scattered", examples=examples, **more).arrange([0, 3, 40, 41, 200])
        return {(b.example, tuple(b.query), tuple(b.answer)) for _, b in branches(made) if b.distance is not None}

    assert len(payloads(**options)) == examples
    assert payloads(**options) == payloads()


def test_scattered_distances_share_a_context_unless_they_are_too_close():
    assert len(layout(layout="scattered", examples=4).arrange([20, 60, 100, 300]).contexts) == 4
    assert len(layout(layout="scattered", examples=4).arrange([20, 21, 22, 300]).contexts) == 12
    assert len(layout(layout="scattered", examples=4, isolated=True).arrange([20, 60]).contexts) == 8


def test_an_anchored_source_never_moves():
    for kind, distances in {"scattered": [0, 50, 300], "block": [50, 51, 200]}.items():
        made = layout(layout=kind, anchor="source", examples=8).arrange(distances)
        assert len({(b.example, b.source_span) for _, b in branches(made) if b.source_span}) == 8


def test_a_template_cannot_read_the_clock():
    assert layout(chat=True).arrange([5]).contexts[0].ids == layout(chat=True).arrange([5]).contexts[0].ids


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_is_filler_however_it_was_saved_and_stays_text(tmp_path, codec):
    text = "Café society said <s> and </s> to <|end|> them all.\nAnother line follows here.\n" * 3
    (tmp_path / "plain.txt").write_text(text)
    (tmp_path / "saved.txt").write_bytes(text.replace("\n", "\r\n").encode(codec))
    plain, saved = (
        layout(filler=tmp_path / name).arrange([300]).contexts[0].ids for name in ("plain.txt", "saved.txt")
    )
    assert plain == saved
    assert "Café society said <s>" in tokenizer().decode(saved)
    assert not set(saved) & set(range(6))
