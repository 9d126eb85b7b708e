"""Every kind of report, in a headless Chromium on a phone and on a desktop."""

import base64
import math
import re
from unittest import mock

import pytest
from language import save_language_model, tokenizer
from matplotlib.figure import Figure
from matplotlib.text import Text
from support import ROOT
from test_block import recalls_if

from eval_harness import audit, compare, locate, probe, tune, write_report
from eval_harness.report.numbers import digits_that_add_up, spelt, with_bounds

pytestmark = pytest.mark.renders

DATA, QUIET = ROOT / "tests" / "data", {"progress": False}
LONG_NAME = "Some-Organisation-Model-7B-Instruct-v0.3"
HARMFUL = {"train.steps": 3, "train.learning_rate": 5, "task.probe": "key_value", "train.rows": "decoys"}
HARMFUL |= {"train.precision": "fp32", "eval.examples": 1, "eval.distances": "8,20"}
ROWS = {"context_length": 200, "distances": [20, 60, 100], "examples": 4, "decoys": 1, "shots": 0} | QUIET
SCREENS = {"phone": {"width": 390, "height": 800}, "desktop": {"width": 1280, "height": 720}}


def llm(out, seed=0):
    return save_language_model(out.parent / f"{LONG_NAME}-{seed}", "llama", seed)


def stored(folder):
    return lambda out: write_report(folder, out=out)


def unclear(out):
    model = recalls_if(lambda slot, between, distance, position: distance < 100 or slot > 1)
    found = probe(model, tokenizer=tokenizer(), out=out, **ROWS | {"examples": 8, "decoys": 3, "context_length": 256})
    assert found.summary["verdict"].tolist() == ["unclear"]


def harmful(out):
    assert tune(llm(out), HARMFUL, context_length=128, out=out, **QUIET).verdict == "harms"


KINDS = {
    "study": stored(ROOT / "experiments/length/order"),
    "language": stored(ROOT / "experiments/language/language"),
    "eval": stored(DATA / "released/test"),
    "inspection": stored(DATA / "released/inspection"),
    "explanation": stored(DATA / "format3_explanation"),
    "audit": stored(DATA / "released/audit"),
    "log": lambda out: audit(ROOT / "examples/agent_log.jsonl", tokenizer=tokenizer(), out=out, **QUIET),
    "unclear": unclear,
    "harmful": harmful,
    "variants": lambda out: probe(llm(out), variants={"twice": {"repeat": "query"}}, max_drop=0.1, out=out, **ROWS),
    "comparison": lambda out: compare(*(probe(llm(out, seed), **ROWS) for seed in (0, 1)), out=out),
    "location": lambda out: locate(llm(out), out=out, context_length=200, examples=6, decoys=1, **QUIET),
}
# This opens every fold, and then measures. A figure is known by the file that the browser chose.
MEASURE = """async () => {
    const conclusion = document.querySelector(".conclusion").getBoundingClientRect().bottom;
    for (const fold of document.querySelectorAll(".fold")) fold.open = true;
    const shown = [...document.body.querySelectorAll("*")].filter((each) => each.checkVisibility());
    const sizes = (each) => [null, "::before"].map((part) => parseFloat(getComputedStyle(each, part).fontSize));
    const overflows = (each) => each.clientWidth && each.scrollWidth > each.clientWidth + 1;
    const isCut = (each) => each.getBoundingClientRect().right > innerWidth || overflows(each);
    const images = [...document.images].filter((image) => !image.closest(".scroll"));
    await Promise.all(images.map((image) => image.decode()));
    return {
        conclusion,
        smallest: Math.min(...shown.flatMap(sizes)),
        cut: shown.filter((each) => !each.closest(".scroll") && isCut(each)).map((each) => each.outerHTML.slice(0, 80)),
        images: images.map((image) => [image.currentSrc.split(",")[1], image.clientWidth]),
        dead: [...document.querySelectorAll("nav a")].filter((link) => !document.querySelector(link.hash)).length,
    };
}"""


@pytest.fixture(scope="module", params=KINDS)
def report(request, tmp_path_factory):
    """Gives the page, and for each figure's file the height of its smallest text, as a share of its width."""
    out, shares, render = tmp_path_factory.mktemp("report") / request.param, {}, Figure.savefig

    def measured(figure, file, **options):
        render(figure, file, **options | {"dpi": 140})
        points = min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text() and text.get_visible())
        shares[base64.b64encode(file.getvalue()).decode()] = points / 72 / figure.get_figwidth()

    with mock.patch.object(Figure, "savefig", measured):
        KINDS[request.param](out)
    return out / "report.html", shares


def test_a_report_leads_with_its_verdict_and_all_of_it_can_be_read(report, browser):
    path, shares = report
    for screen in SCREENS.values():
        page = browser.new_page(viewport=screen)
        page.goto(path.as_uri())
        found = page.evaluate(MEASURE)
        assert found["conclusion"] <= screen["height"]
        assert (found["cut"], found["dead"]) == ([], 0)
        in_figures = [shares[data] * width for data, width in found["images"]]
        assert min([found["smallest"], *in_figures]) >= 10
        if path.parent.name == "harmful":
            assert re.search("(?s)does harm.*more than 2% counts as harm", page.inner_text(".conclusion"))
        assert page.inner_text(".conclusion").count(LONG_NAME) == 0
        page.close()


@pytest.mark.parametrize(
    ("value", "expected"), [(0.171, "+0.17"), (-0.003, "-0.003"), (-0.0004, "0.00"), (0, "0.00"), (-0.006, "-0.01")]
)
def test_a_small_difference_keeps_its_sign_only_where_a_digit_shows_it(value, expected):
    assert spelt(value, "+") == expected
    assert with_bounds(value, value, value, "+") == f"{expected} ({expected} to {expected})"


def test_scores_get_another_digit_where_their_difference_would_look_wrong():
    assert digits_that_add_up([0.82, 0.18], 1) == 2
    assert digits_that_add_up([0.824, 0.172], 0.996) == 3  # which would read 0.82, +0.17 and 1.00
    assert digits_that_add_up([math.nan, 0.1], 0.2) == 2
