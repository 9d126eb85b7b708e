"""The probes that strong models can fail, and users' own. The text is read here by regular expressions alone."""

import re
from collections import Counter

import pytest
from language import language_model, read_items, tokenizer
from test_layout import branches, layout

from eval_harness import UsageError, probe
from eval_harness.analysis.scores import wilson
from eval_harness.probing.rows.probe import PROBES

PINS = "source: 'The pin of {key} is {value}.'\ncue: 'The pin of {key} is'\n"
CODE, BOX = r"Code (\w+) = ([\w ]+)\.", r"Box (\w+) holds ([\w ]+)\."


def prompts(name, style="bytes", context=700, distances=(40, 200, 330), **options):
    """Each sourced row's text up to its answer, the answer, and the branch."""
    made, decode = layout(name, context, style, **options), tokenizer(style).decode
    for shared, branch in branches(made.arrange(distances)):
        if branch.distance is not None:
            row = shared.row(branch)
            assert len(row) == context
            yield decode(row[: branch.answer_start]), decode(branch.answer).strip(), branch, row


def latest(text):
    return dict(re.findall(CODE, text))[re.search(r"ode (\w+) =$", text)[1]]


def follow_link(text):
    owner = re.search(r"The box of (\w+) holds$", text)[1]
    (key,) = re.findall(rf"{owner} owns box (\w+)\.", text)
    (value,) = (value for box, value in re.findall(BOX, text) if box == key)
    return value


@pytest.mark.parametrize("style", ["bytes", "pieces"])
@pytest.mark.parametrize("anchor", ["query", "source"])
@pytest.mark.parametrize("filler", ["prose", "facts"])
@pytest.mark.parametrize(("name", "solve"), [("key_value", latest), ("latest_value", latest), ("two_hop", follow_link)])
def test_a_reader_of_the_text_finds_the_answer_at_its_distance(name, solve, filler, anchor, style):
    for text, answer, branch, row in prompts(name, style, 1200, filler=filler, anchor=anchor, examples=5):
        assert solve(text) == answer
        assert text.count(f" {answer}.") == 1
        assert tokenizer(style).decode(row[: branch.cut - branch.distance]).endswith(f" {answer}.")


def test_thousands_of_look_alikes_fit_and_no_key_repeats():
    ((text, answer, *_),) = prompts(
        "key_value", context=60_000, distances=[30_000], filler="facts", examples=1, shots=0
    )
    facts = re.findall(CODE, text)
    assert len(facts) == len(dict(facts)) > 2000
    assert len(re.sub(CODE, "", text).split()) < 12  # the opening and the query
    assert latest(text) == answer


def longest_value(text):
    return max((value for _, value in re.findall(CODE, text)), key=len)


def after_a_long_value(text):
    values = [value for _, value in re.findall(CODE, text)]
    return values[(values.index(longest_value(text)) + 1) % len(values)]


def linked(text, place):
    return dict(re.findall(BOX, text))[re.findall(r"owns box (\w+)\.", text)[place]]


GUESSERS = {
    "the first fact": lambda text: re.findall(f"{CODE}|{BOX}", text)[0],
    "the last fact": lambda text: re.findall(f"{CODE}|{BOX}", text)[-1],
    "the commonest fact": lambda text: Counter(re.findall(f"{CODE}|{BOX}", text)).most_common(1)[0][0],
}
SHORTCUTS = {
    "key_value": [longest_value, after_a_long_value],
    "latest_value": [lambda text: next(value for key, value in re.findall(CODE, text) if text.endswith(f" {key} ="))],
    "two_hop": [lambda text, place=place: linked(text, place) for place in range(4)],
}


@pytest.mark.parametrize(("name", "filler"), [("key_value", "facts"), ("latest_value", "prose"), ("two_hop", "prose")])
def test_guessers_stay_at_the_reported_chance(name, filler):
    options = {"filler": filler, "shots": 0, "examples": 64}
    tested = probe(
        language_model(),
        tokenizer=tokenizer(),
        probe=name,
        context_length=700,
        distances=[40, 200, 330],
        progress=False,
        **options | {"examples": 8},
    )
    rows, chance = list(prompts(name, **options)), tested.summary["chance"][0]
    assert 0 < chance <= 1 / 3
    for distance in (40, 200, 330):
        own = [(text, answer) for text, answer, branch, _ in rows if branch.distance == distance]
        hits = [sum(answer in guess(text) for text, answer in own) for guess in GUESSERS.values()]
        hits += [sum(answer == guess(text) for text, answer in own) for guess in SHORTCUTS[name]]
        assert wilson(max(hits) / len(own), len(own))[0] <= chance + 0.03  # the best of several guessers


def run(**options):
    usual = {"tokenizer": tokenizer(), "context_length": 200, "distances": [20, 70], "examples": 2, "save_inputs": True}
    return probe(language_model(), progress=False, **usual | options)


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_yaml_file_and_a_plugin_give_the_same_exact_rows(tmp_path, codec, monkeypatch):
    monkeypatch.setattr("eval_harness.studies.plugins._loaded", {})
    (tmp_path / "pins.yaml").write_bytes(PINS.replace("\n", "\r\n").encode(codec))
    (tmp_path / "own.py").write_text(
        "from eval_harness import Probe, register_probe\n"
        "@register_probe('own_pins')\n"
        "class Pins(Probe):\n"
        "    source, cue = 'The pin of {key} is {value}.', 'The pin of {key} is'\n"
    )
    try:
        both = run(probe=[tmp_path / "pins.yaml", "own_pins"], plugin=tmp_path / "own.py", out=tmp_path / "out")
    finally:
        PROBES.pop("own_pins", None)
    first, second = both.manifest["curves"]
    assert (first["probe"], second["probe"]) == ("pins", "own_pins")
    assert first["inputs_sha256"] == second["inputs_sha256"]
    for item in (item for item in read_items(tmp_path / "out") if not item["control"]):
        ids, decode = item["input_ids"], tokenizer().decode
        assert len(ids) == 200
        assert item["query_span"][0] - item["source_span"][1] == item["distance"]
        assert (
            decode(ids[slice(*item["source_span"])])
            == decode(ids[item["query_span"][0] : item["answer_span"][1]]) + "."
        )


def test_an_edited_wording_does_not_continue_a_folder(tmp_path):
    (tmp_path / "pins.yaml").write_text(PINS)
    run(probe=tmp_path / "pins.yaml", out=tmp_path / "out")
    (tmp_path / "pins.yaml").write_text(PINS.replace("pin", "key"))
    with pytest.raises(UsageError, match="with other settings"):
        run(probe=tmp_path / "pins.yaml", out=tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "at least two lines"),
        ("source: 'A {key} is {value}.'", "cue: is missing"),
        (PINS + "shot: 2", "Did you mean 'shots'"),
        (PINS + "length: 0", "from 1 to 16"),
        (PINS + "name: key_value", "another probe is called"),
        (PINS + "closing: 5", "must be text"),
        (PINS.replace("is {value}", "is"), "{value} in it once"),
        (PINS.replace("is {value}", "={value}"), "needs a space before it"),
        (PINS.replace("{key} is'", "{key} is {value}'"), "cannot have {value}"),
        (PINS.replace("{key}", "{name}"), "cannot have {name}"),
        (PINS.replace("{value}.", "{value}s."), "runs on into a word|merge across"),
    ],
)
def test_a_wording_that_could_not_be_exact_is_refused(tmp_path, text, problem):
    (tmp_path / "pins.yaml").write_text(text)
    with pytest.raises(UsageError, match=problem.replace("{", r"\{")):
        run(probe=tmp_path / "pins.yaml")
