"""The manual as a site, served on loopback to a headless Chromium."""

import functools
import os
import re
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import reference
from support import ROOT

# This asks the site's own search worker, through the page's scripts, and gives the pages of each query's results.
SEARCH = """async (queries) => {
    const config = JSON.parse(document.getElementById("__config").textContent);
    const worker = new Worker(config.search);
    const ask = (message) => new Promise((done) => { worker.onmessage = done; worker.postMessage(message); });
    const index = await (await fetch("search/search_index.json")).json();
    await ask({type: 0, data: {...index, options: {suggest: false}}});
    const found = {};
    for (const query of queries) {
        const {items} = (await ask({type: 2, data: query})).data.data;
        found[query] = items.map((sections) => sections[0].location.split("#")[0]);
    }
    return found;
}"""
WIDE_TABLES = """[...document.querySelectorAll(".md-typeset__scrollwrap")]
    .filter((table) => table.scrollWidth > table.clientWidth + 1).length"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Building it is a test too, since any warning is an error."""
    folder = tmp_path_factory.mktemp("site")
    quiet = os.environ | {"NO_MKDOCS_2_WARNING": "1"}
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", folder], cwd=ROOT, check=True, env=quiet)
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


@pytest.fixture(scope="module")
def page(site, browser):
    return browser.new_page(base_url=site, color_scheme="dark")


def test_a_flag_that_is_typed_into_the_search_box_finds_the_reference(page):
    page.goto("index.html")
    page.get_by_role("textbox", name="Search").press_sequentially("--question-column")
    page.locator(".md-search-result a[href*='reference/commands.html']").first.wait_for()


def test_the_search_finds_every_flag_and_setting(page):
    pages, expected = reference.pages(), {}
    expected |= dict.fromkeys(re.findall(r"^\| `(--[\w-]+)", pages["commands.md"], re.MULTILINE), "commands")
    for key in re.findall(r"^\| `([\w.]+)`", pages["settings.md"], re.MULTILINE):
        expected |= dict.fromkeys([key, key.rpartition(".")[2]], "settings")
    page.goto("index.html")
    found = page.evaluate(SEARCH, list(expected))
    assert len(expected) > 180
    assert [query for query, name in expected.items() if f"reference/{name}.html" not in found[query]] == []


def test_a_flags_values_are_shown_as_they_are_typed(page):
    page.goto("reference/commands.html")
    assert page.get_by_text("--anchor query|source", exact=True).count() > 0


def test_it_follows_a_preference_for_the_dark_mode(page):
    page.goto("index.html")
    assert page.locator("body").get_attribute("data-md-color-scheme") == "slate"


def test_the_python_reference_is_text(page):
    page.goto("reference/python.html")
    assert page.locator("p", has_text="Train a LoRA adapter").count() == 1


@pytest.mark.parametrize("place", ["reference/commands", "reference/settings", "architecture", "speed"])
def test_no_table_passes_the_edge_of_a_phone(page, place):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{place}.html")
    assert page.locator("[data-cards]").count() > 0
    assert page.evaluate(WIDE_TABLES) == 0
