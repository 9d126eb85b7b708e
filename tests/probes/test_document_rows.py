"""Among a user's documents, facts and queries stand between whole sentences. The rows are checked as text."""

import itertools
import random
import re
from collections import defaultdict

import pytest
from language import language_model, plain_logprob, read_items, tokenizer
from test_block import BLIND_TO_DISTANCE, recalls_if, run
from test_layout import NAMES, branches, layout

from eval_harness import UsageError, locate
from eval_harness.analysis.ladder import Condition
from eval_harness.probing.plan import default_distances
from eval_harness.probing.rows.words import FILLER_WORDS, PAYLOAD_WORDS

SENTENCE = re.compile(r" Then (\d+) [a-z ]+!\n?")
FACT = re.compile(r" Code \w+ =[ \w]+\.")


def write_documents(folder, words=FILLER_WORDS, documents=30):
    """Each sentence has its number in it. Most are several times as long as a fact."""
    rng, numbers = random.Random(0), itertools.count()
    folder.mkdir(exist_ok=True)
    for document in range(documents):
        sentences = (f"Then {next(numbers)} {' '.join(rng.choices(words, k=rng.randint(1, 30)))}!" for _ in range(30))
        (folder / f"{document:02}.md").write_text("".join(each + rng.choice("   \n") for each in sentences))
    return folder


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    return write_documents(tmp_path_factory.mktemp("documents"))


def prompt(context, branch, style="bytes"):
    """Give the text between the opening of `key_value` and the query."""
    return tokenizer(style).decode(context.ids[: branch.cut]).partition("these notes.")[2]


def require_whole_sentences(context, branch, style="bytes"):
    text = prompt(context, branch, style)
    assert re.fullmatch(f"({SENTENCE.pattern}|{FACT.pattern}| -|\n)*", text)
    numbers = SENTENCE.findall(text)
    assert len(set(numbers)) == len(numbers)


@pytest.mark.parametrize("style", ["bytes", "pieces"])
@pytest.mark.parametrize("anchor", ["query", "source"])
@pytest.mark.parametrize("kind", ["block", "scattered"])
def test_every_row_is_exact_and_no_sentence_is_cut_or_repeated(documents, kind, anchor, style):
    rng, words = random.Random(kind + anchor + style), tokenizer(style)
    for seed in range(3):
        length, examples = rng.randint(200, 900), rng.randint(1, 10)
        options = {"layout": kind, "anchor": anchor, "examples": examples, "seed": seed, "isolated": seed == 2}
        made = layout("key_value", length, style, filler=documents, shots=0, **options)
        distances, seen = sorted({0, made.largest, *rng.sample(range(made.largest), 6)}), defaultdict(list)
        for context, branch in branches(made.arrange(distances)):
            row = context.row(branch)
            assert len(row) == length
            require_whole_sentences(context, branch, style)
            assert words.encode(words.decode(row[: branch.cut], skip_special_tokens=True)) == row[: branch.cut]
            seen[branch.distance].append(branch.example)
            if branch.source_span:
                start, end = branch.source_span
                assert row[start : end - 1] == branch.query + branch.answer
                assert branch.cut - end == branch.distance
        assert {d: sorted(e) for d, e in seen.items()} == {d: list(range(examples)) for d in [*distances, None]}


@pytest.mark.parametrize("name", NAMES)
def test_a_row_has_the_facts_slot_and_places_that_it_has_among_generated_filler(documents, name):
    def rows(filler):
        made = layout(name, 700, filler=filler, examples=9)
        arrangement = made.arrange([0, 20, 200, made.largest])
        found = {(b.example, b.distance): (b, c.candidates, c.spans, c.row_length) for c, b in branches(arrangement)}
        return found, arrangement.exposed, arrangement.moves_with_distance()

    assert rows(documents) == rows("prose")


@pytest.mark.parametrize("anchor", ["query", "source"])
def test_a_row_depends_on_neither_the_other_distances_nor_the_other_examples(documents, anchor):
    made = layout(context=800, filler=documents, anchor=anchor, examples=11)
    together = {(b.example, b.distance): c.row(b) for c, b in branches(made.arrange([0, 13, 150, 151, 600]))}
    for example, distance in [(0, 150), (9, 151), (10, 600)]:
        (context,) = made.arrange_rows([(example, distance)])
        assert context.row(context.branches[0]) == together[example, distance]
    for context, branch in branches(made.with_examples(9).arrange([13])):
        assert branch.distance is None or context.row(branch) == together[branch.example, 13]


def test_the_text_before_a_query_stays_and_sentences_keep_their_order(documents):
    made = layout(context=2000, filler=documents, examples=16, shots=0)
    endings, steps, padding = defaultdict(set), [], []
    for context, branch in branches(made.arrange(default_distances([made]))):
        text = prompt(context, branch)
        steps += [int(b) - int(a) for a, b in itertools.pairwise(SENTENCE.findall(text))]
        padding.append(text.count(" -"))
        if (branch.distance or 0) >= 256:
            endings[branch.example].add(tuple(context.ids[branch.cut - 48 : branch.cut]))
            assert " -" not in text
    assert [len(each) for each in endings.values()] == [1] * 16
    assert steps.count(1) > 0.85 * len(steps)
    assert sum(padding) < len(padding)


@pytest.mark.parametrize("name", ["key_value", "latest_value"])
@pytest.mark.parametrize(("is_short", "is_alone"), [(True, False), (False, True), (True, True)])
def test_the_conditions_of_explain_cut_no_sentence(documents, name, is_short, is_alone):
    made, condition = layout(name, 900, filler=documents, shots=0, examples=8), Condition("", "", is_short, is_alone)
    plain, changed = branches(made.arrange([300])), branches(made.arrange_under(condition, [300]))
    for (whole, row), (context, branch) in zip(plain, changed, strict=True):
        assert (context.row_length < 900) == is_short
        assert len(context.candidates) == (1 if is_alone else len(whole.candidates))
        assert context.ids[branch.cut - 240 : branch.cut] == whole.ids[row.cut - 240 : row.cut]
        if branch.source_span:
            assert context.ids[slice(*branch.source_span)] == whole.ids[slice(*row.source_span)]
            assert branch.cut - branch.source_span[1] == 300
        if name == "key_value":
            require_whole_sentences(context, branch)


@pytest.mark.parametrize("kind", ["block", "scattered"])
def test_no_sentence_holds_the_key_that_is_asked_for(tmp_path, kind):
    folder = write_documents(tmp_path, [*FILLER_WORDS, *PAYLOAD_WORDS])
    made = layout(context=900, filler=folder, layout=kind, examples=16, shots=0)
    for context, branch in branches(made.arrange([100, 500])):
        key = tokenizer().decode(branch.query).split()[1]
        assert re.findall(r"\w+", prompt(context, branch)).count(key) == (branch.distance is not None)


def test_a_text_whose_every_sentence_has_a_key_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("".join(f"{' '.join(PAYLOAD_WORDS[at::2]).title()}.\n" for at in (0, 1)))
    with pytest.raises(UsageError, match="each sentence has a key"):
        layout(filler=tmp_path / "words.txt").arrange([100])


@pytest.mark.parametrize("minds", ["slot", "position"])
def test_a_model_that_knows_nothing_of_distance_has_a_flat_curve(documents, minds):
    results = run(recalls_if(BLIND_TO_DISTANCE[minds]), filler=documents, examples=8)
    assert 0.3 < results.results["exact_match"].min() == results.results["exact_match"].max() < 0.7


def test_locate_finds_an_edge_among_documents(documents):
    model = recalls_if(lambda slot, between, distance, position: distance <= 200)
    found = locate(model, tokenizer=tokenizer(), context_length=400, shots=0, filler=documents, progress=False)
    assert found.verdict == "edge"
    assert found.edge_low <= 200 <= found.edge_high


def test_the_rows_of_a_distance_share_most_of_their_prefill_and_score_as_plain_passes(documents, tmp_path):
    model, fed = language_model(), []
    hook = model.model.embed_tokens.register_forward_hook(lambda module, args, output: fed.append(args[0].shape[1]))
    rows = {"context_length": 2048, "examples": 8, "distances": [200, 900, 1800], "filler": documents}
    results = run(model, **rows, save_inputs=True, out=tmp_path)
    hook.remove()
    assert sum(fed) < 0.3 * 8 * 3 * 2048
    for item in read_items(results.folder)[::9]:
        assert item["logprob"] == pytest.approx(plain_logprob(model, item), abs=1e-3)


def test_a_wording_finds_a_folder_beside_it_unless_that_is_named_like_a_built_in_filler(tmp_path):
    def stored(filler):
        (tmp_path / "pin.yaml").write_text(f"source: Pin {{key}} is {{value}}.\ncue: Pin {{key}} is\nfiller: {filler}")
        return run(language_model(), probe=tmp_path / "pin.yaml", examples=1).meta.curves[0]

    write_documents(tmp_path / "words", documents=3)
    assert stored("./words").filler_sha256
    assert not stored("words").filler_sha256
