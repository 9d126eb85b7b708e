"""Every command that a report or a message prints is run as printed, and ends well."""

import re
import shlex

import pytest
from language import language_model, tokenizer
from support import ROOT, TINY, write_study

from eval_harness import load_results
from eval_harness.backends.backend import Score
from eval_harness.backends.local.model import LocalModel

TYPED = ["--tokenizer", "tokens", "--revision", "v1", "--probe", "full_copy", "--shots", 0, "--seed", 3, "--decoys", 2]
# Whether a row is missed, from its example, its decoys, its distance and the place of its source.
FAULTS = {
    "task": (lambda example, decoys, distance, place: True, "show"),
    "competition": (lambda example, decoys, distance, place: decoys, "tune"),
    "length": (lambda example, decoys, distance, place: place + distance > 150, "probe"),
    "distance": (lambda example, decoys, distance, place: distance > 100, "probe"),
    "interaction": (lambda example, decoys, distance, place: decoys and distance > 100, "tune"),
    "unclear": (lambda example, decoys, distance, place: place < 100, "probe"),
    "none": (lambda example, decoys, distance, place: False, "probe"),
    "too few examples": (lambda example, decoys, distance, place: distance > 100 and example < 1, "explain"),
}
ALIKE = ("competition", "none")  # which print the same commands as `interaction` and `distance`


@pytest.fixture
def llm(tmp_path):
    """Its folder has no tokenizer, so a command that drops `--tokenizer` fails."""
    language_model().save_pretrained(tmp_path / "llm")
    tokenizer().save_pretrained(tmp_path / "tokens")
    return "llm"


def script(monkeypatch, is_missed):
    def score(self, work):
        for context, indices in work:
            for index in indices:
                branch = context.branches[index]
                row = branch.example, context.visible(branch) - 1, branch.distance
                is_right = branch.distance is not None and not is_missed(*row, branch.source_span[0])
                yield [(context.number, index, Score("ok", bool(is_right), -1.0, 0.0, prediction="so"))]

    monkeypatch.setattr(LocalModel, "score", score)


def follow(distgen, output, *more):
    """Run the one command that was printed, and give its words and its output."""
    (printed,) = re.findall(r"^distgen (.*)", output, re.MULTILINE)
    status, output, errors = distgen(*shlex.split(printed), *more)
    assert status == 0, (printed, errors)
    return shlex.split(printed), output


def folder_in(output):
    return load_results(re.search(r"Report: (.*)/report.html", output)[1])


@pytest.mark.parametrize("cause", [pytest.param(each, marks=[pytest.mark.slow] * (each in ALIKE)) for each in FAULTS])
def test_an_explanations_next_command_meets_the_same_model_and_prompt(cause, distgen, llm, monkeypatch):
    is_missed, expected = FAULTS[cause]
    script(monkeypatch, is_missed)
    _, output, _ = distgen("explain", llm, *TYPED, "--context-length", 256, "--examples", 9, "--out", "why")
    explained = load_results("why")
    assert explained.cause == cause.replace("too few examples", "none")

    words, output = follow(distgen, output, *["train.steps=1"] * (expected == "tune"))
    assert words[0] == expected
    if expected == "show":
        return
    found = folder_in(output)
    (far,) = (curve for curve in explained.meta.curves if curve.condition == "far")
    same = {"model", "weights", "dtype", "probe", "prompt", "shots", "seed", "filler", "decoys"}
    for curve in (found.before if expected == "tune" else found).meta.curves:
        assert "alone" in str(curve.condition).replace("adjacent", "alone") or (
            curve.model_dump(include=same) == far.model_dump(include=same)
        )
    assert words[words.index("--revision") + 1] == "v1"
    if expected == "tune":
        columns = ["distance", "example", "answer", "slot", "exact_match"]
        asked = (
            explained.items.query("condition in ['long', 'far'] and not control"),
            found.before.items.query("not control"),
        )
        assert sorted(asked[0][columns].values.tolist()) == sorted(asked[1][columns].values.tolist())
        assert follow(distgen, output)[0][0] == "show"


def test_the_advice_to_raise_the_examples_ends(distgen, llm, monkeypatch):
    monkeypatch.setattr("eval_harness.folders.advice.MOST_EXAMPLES", 12)
    script(monkeypatch, lambda example, decoys, distance, place: distance > 100 and example % 9 == 0)
    _, output, _ = distgen("explain", llm, *TYPED, "--context-length", 256, "--examples", 9)
    _, output = follow(distgen, output)
    assert follow(distgen, output)[0][0] == "show"


def test_a_setting_that_tune_lacks_is_never_dropped(distgen, llm, monkeypatch):
    script(monkeypatch, FAULTS["competition"][0])
    words = [*TYPED, "--context-length", 256, "--examples", 9, "--attn-implementation", "eager"]
    assert follow(distgen, distgen("explain", llm, *words)[1])[0][0] == "show"


@pytest.mark.parametrize("command", ["probe", "locate"])
def test_wrong_answers_can_be_read(command, distgen, llm, monkeypatch):
    script(monkeypatch, FAULTS["distance"][0])
    _, output, _ = distgen(command, llm, *TYPED, "--context-length", 256, "--examples", 8, "--out", "my results")
    assert "<source>" in follow(distgen, output)[1]


def test_a_studys_commands_lead_to_a_papers_figures(distgen, tmp_path):
    study = write_study(tmp_path, TINY | {"sweep": {"model.encoding": ["rope", "none"]}})
    _, output = follow(distgen, distgen("run", study, "--jobs", 1, "--out", "my study")[1], "--jobs", 1)
    follow(distgen, output)
    assert list((tmp_path / "my study").rglob("*.pdf"))


def test_a_training_set_is_audited_and_then_probed(distgen, llm, tmp_path):
    tokenizer().save_pretrained(tmp_path / llm)
    words = [ROOT / "examples" / "records.jsonl", "--tokenizer", llm, "--context-length", 256, "--out", "spread"]
    _, output = follow(distgen, distgen("spread", *words)[1])
    assert follow(distgen, output, "--examples", 1)[0][:2] == ["probe", llm]


def test_an_adapter_that_helps_is_published(distgen, llm, monkeypatch, hub):
    language_model().push_to_hub("lab/base")
    tokenizer().push_to_hub("lab/base")
    scored = []
    script(monkeypatch, lambda *_: scored.append(1) or len(scored) <= 9)  # so only the probe before misses
    words = ["train.steps=1", *TYPED[4:], "--context-length", 256, "--examples", 9, "--distances", 64]
    follow(distgen, distgen("tune", "lab/base", *words)[1].replace(" you/", " lab/"))
    assert any("lab/name" in str(name) for name in hub.repos)
